"""What a guarded MCP server must do, through the SDK's own client. It writes found.json."""

import asyncio
import runpy
import uuid
from contextlib import contextmanager
from typing import Annotated

from mcp import Client
from mcp.server.mcpserver import Context, Elicit, MCPServer, RequestStateSecurity, Resolve
from mcp.server.mcpserver.resolve import ElicitationResult
from mcp.shared.exceptions import MCPError
from mcp.types import ElicitRequest, ElicitResult, InputRequiredResult
from pydantic import BaseModel, Field
from shop import Declined, raises, run_cases

from resumegate import Approvals, Unsupported, current_call
from resumegate.adapters.mcp import MCP_KEY
from resumegate.adapters.mcp_server import guard

YES = ElicitResult(action="accept", content={"ok": True})
NOT_OK = ElicitResult(action="accept", content={"ok": False})
NOES = ElicitResult(action="decline"), ElicitResult(action="cancel")
SEAL = RequestStateSecurity(keys=["k" * 32])


class Consent(BaseModel):
    ok: bool


def confirm(cents: int) -> Elicit[Consent]:
    return Elicit(f"Refund {cents}?", Consent)


def confirm_again(first: Annotated[Consent, Resolve(confirm)]) -> Elicit[Consent]:
    return Elicit("Really?", Consent)


@contextmanager
def refused(reason):
    try:
        yield
    except MCPError as error:
        assert error.error.data == {"reason": reason} and "secret" not in str(error), error
        return
    raise AssertionError(f"not refused as {reason}")


class Shop:
    """Each request goes to a replica of its own. `ASKING` are the tools that ask."""

    def __init__(self, **options):
        self.options, self.is_guarded = options, True
        self.made, self.keys, self.errors = [], [], []
        self.outage, self.hangs = None, None
        self.store = f"{uuid.uuid4().hex}.db"
        self.approvals = Approvals(self.store, around_store=self.around_store)

    @contextmanager
    def around_store(self, name):
        if name == self.outage:
            raise OSError("the secret")
        yield

    def pay(self, cents):
        if self.errors and isinstance(self.errors[0], Declined):
            raise self.errors.pop(0)
        self.made.append(cents)
        self.keys.append(current_call().key)
        if self.errors:
            raise self.errors.pop(0)
        return f"refunded {len(self.made)}"

    def replica(self):
        server = MCPServer("shop", request_state_security=SEAL, log_level="CRITICAL")
        if self.is_guarded:
            guard(server, self.approvals, **self.options)

        @server.tool()
        def refund(cents: int, consent: Annotated[Consent, Resolve(confirm)]) -> str:
            return self.pay(cents) if consent.ok else "declined"

        @server.tool()
        def careless(cents: int, c: Annotated[ElicitationResult[Consent], Resolve(confirm)]) -> str:
            return self.pay(cents)

        @server.tool()
        def twice(cents: int, consent: Annotated[Consent, Resolve(confirm_again)]) -> str:
            return self.pay(cents)

        @server.tool()
        async def by_hand(cents: int, ctx: Context) -> str | InputRequiredResult:
            if ctx.input_responses:
                return self.pay(cents)
            form = {"message": "Refund?", "requestedSchema": Consent.model_json_schema()}
            return InputRequiredResult(input_requests={"ok": ElicitRequest(params=form)})

        @server.tool()
        async def unasked(amount: Annotated[int, Field(alias="cents")]) -> str:
            result = self.pay(amount)
            if self.hangs:
                self.hangs.set()
                await asyncio.Event().wait()
            return result

        @server.tool()
        async def dispatch(cents: int) -> str:
            return (await server.call_tool("unasked", {"cents": cents})).content[0].text

        return server

    async def call(self, tool="refund", cents=250, key=None, **more):
        async with Client(self.replica(), elicitation_callback=self.yes) as client:
            meta = {} if key is None else {MCP_KEY: key}
            try:
                return await client.session.call_tool(
                    tool, {"cents": cents}, meta=meta, allow_input_required=True, **more
                )
            except MCPError as error:
                failure = error  # The client would put it into a group.
        raise failure

    async def yes(self, context, params):
        return YES

    async def answer(self, asked, said=YES, *call, **more):
        responses = dict.fromkeys(asked.input_requests, said)
        state = asked.request_state
        return await self.call(*call, input_responses=responses, request_state=state, **more)

    def is_at_rest(self):
        return (self.approvals.pending(), self.approvals.stalled()) == ([], {})


ASKING = "refund", "careless", "by_hand"


def text(result):
    return result.content[0].text


async def test_the_recipe():
    made, shop = [], Shop()
    names = runpy.run_path("program.py", {"print": lambda *said: made.append(said)})
    shop.replica = lambda: names["server"]
    asked = await shop.call()
    assert [text(await shop.answer(asked)) for _ in range(2)] == ["refunded"] * 2
    assert made == [("refunding", 250)]


async def test_a_question_is_pending_and_its_yes_pays_once_however_often_it_comes():
    for tool in ASKING:
        shop = Shop()
        asked = await shop.call(tool)
        [pending] = shop.approvals.pending()
        assert (pending.value["tool"], pending.value["arguments"]) == (tool, {"cents": 250})
        replies = await asyncio.gather(*(shop.answer(asked, YES, tool) for _ in range(3)))
        replies.append(await shop.answer(asked, YES, tool))
        assert [reply.structured_content for reply in replies] == [{"result": "refunded 1"}] * 4
        assert shop.made == [250] and shop.is_at_rest()
        [call] = shop.approvals.log(pending.thread_id)[0].calls
        assert (call.details, call.key) == ({"cents": 250}, shop.keys[0])


async def test_each_new_call_has_a_yes_of_its_own():
    shop = Shop()
    for _ in range(2):
        await shop.answer(await shop.call())
    assert (shop.made, len(set(shop.keys))) == ([250, 250], 2)


async def test_a_no_pays_nothing_even_if_the_tool_takes_it_for_a_yes_and_it_stands():
    for tool, no in [(tool, no) for tool in ASKING for no in NOES] + [("refund", NOT_OK)]:
        shop = Shop()
        asked = await shop.call(tool)
        assert await shop.answer(asked, no, tool) == await shop.answer(asked, no, tool)
        with refused("already_answered"):
            await shop.answer(asked, YES, tool)
        assert shop.made == [] and shop.is_at_rest()


async def test_is_yes_reads_the_form():
    for empty in (NOT_OK, ElicitResult(action="accept", content={}), ElicitResult(action="accept")):
        shop = Shop(is_yes=lambda form: form.get("ok"))
        reply = await shop.answer(await shop.call("by_hand"), empty, "by_hand")
        assert reply.is_error and shop.made == []


async def test_a_yes_pays_neither_other_arguments_nor_another_tool():
    shop = Shop()
    asked = await shop.call("by_hand")
    for call in (("by_hand", 9000), ("careless", 250)):
        with refused("invalid_request_state"):
            await shop.answer(asked, YES, *call)
    assert shop.made == []


async def test_a_yes_to_no_question_is_asked_for():
    shop = Shop()
    reply = await shop.call("by_hand", input_responses={"ok": YES})
    assert isinstance(reply, InputRequiredResult) and shop.made == []


async def test_so_is_one_to_a_question_from_before_the_guard():
    shop = Shop()
    shop.is_guarded = False
    asked = await shop.call()
    shop.is_guarded = True
    again = await shop.answer(asked)
    assert (shop.made, text(await shop.answer(again))) == ([250], "refunded 1")


async def test_a_missing_answer_is_asked_for_again():
    for tool in ("refund", "by_hand"):
        shop = Shop()
        again = await shop.call(tool, request_state=(await shop.call(tool)).request_state)
        assert text(await shop.answer(again, YES, tool)) == "refunded 1" and shop.is_at_rest()


async def test_a_second_question_has_a_yes_of_its_own():
    for said, made in ((YES, [250]), (NOES[0], [])):
        shop = Shop()
        first = await shop.call("twice")
        second, twin = [await shop.answer(first, YES, "twice") for _ in range(2)]
        assert (shop.made, len(shop.approvals.pending())) == ([], 1)
        await shop.answer(second, said, "twice")
        with refused("already_answered"):
            await shop.answer(twin, NOT_OK, "twice")
        assert shop.made == made and shop.is_at_rest()


async def test_a_lost_reply_waits_for_an_operator():
    shop = Shop()
    asked = await shop.call()
    shop.errors.append(TimeoutError("the secret"))
    for _ in range(2):
        with refused("in_doubt"):
            await shop.answer(asked)
    [(run, status)] = shop.approvals.stalled().items()
    shop.approvals.resolve(run, status.doubts[0].key, "found")
    assert (await shop.answer(asked)).structured_content == {"result": "found"}
    assert shop.made == [250] and shop.is_at_rest()


async def test_an_idempotent_call_goes_again_under_its_key():
    shop = Shop(idempotent=["refund"])
    asked = await shop.call()
    shop.errors.append(TimeoutError())
    with refused("failed"):
        await shop.answer(asked)
    await shop.answer(asked)
    assert (shop.made, len(set(shop.keys)), shop.is_at_rest()) == ([250, 250], 1, True)


async def test_an_error_without_effect_reaches_the_client_and_uses_up_the_yes():
    shop = Shop(no_effect=Declined)
    asked = await shop.call()
    shop.errors.append(Declined())
    assert (await shop.answer(asked)).is_error
    with refused("not_permitted"):
        await shop.answer(asked)
    assert shop.made == [] and shop.is_at_rest()


async def test_an_outage_of_the_gates_store_repeats_nothing_and_reopens_nothing():
    shop = Shop()
    asked = await shop.call()
    shop.outage = "intent"
    with refused("failed"):
        await shop.answer(asked, NOT_OK)
    shop.outage = None
    with refused("already_answered"):
        await shop.answer(asked)
    assert text(await shop.answer(asked, NOT_OK)) == "declined" and shop.is_at_rest()


async def test_the_same_yes_takes_over_from_a_worker_that_died_before_its_call():
    shop = Shop()
    asked = await shop.call()
    [question], shop.approvals = shop.approvals.pending(), Approvals(shop.store, lease_s=1)
    said = {key: YES.model_dump(exclude_none=True) for key in asked.input_requests}
    dead = shop.approvals.answer(question.thread_id, question.ticket, said, permits=True)
    await asyncio.create_task(dead.__aenter__())
    dead._lease.stop_renewing()
    shop.approvals = Approvals(shop.store)
    assert text(await shop.answer(asked)) == "refunded 1" and shop.is_at_rest()


async def test_a_key_makes_one_call_of_many_requests():
    shop = Shop()
    replies = await asyncio.gather(*(shop.call("unasked", key="a") for _ in range(3)))
    assert [text(reply) for reply in replies] == ["refunded 1"] * 3
    with refused("conflict"):
        await shop.call("unasked", 9000, key="a")
    await shop.call("unasked", key="b"), await shop.call("unasked")
    assert shop.made == [250] * 3


async def test_a_key_that_was_confirmed_gets_its_result_and_no_second_question():
    for tool in ASKING:
        shop = Shop()
        first, second = [await shop.call(tool, key="a") for _ in range(2)]
        other = await shop.call(tool, 9000, key="a")
        replies = [await shop.answer(each, YES, tool) for each in (first, second)]
        replies.append(await shop.call(tool, key="a"))
        with refused("conflict"):
            await shop.answer(other, YES, tool, 9000)
        assert ({text(reply) for reply in replies}, shop.made) == ({"refunded 1"}, [250])


async def test_a_bad_key_is_refused():
    shop = Shop()
    for key in ("", 7, "x" * 256, "a\0", ["a"]):
        with raises(MCPError, MCP_KEY):
            await shop.call("unasked", key=key)
    assert shop.made == []


async def test_an_identity_across_runs():
    shop = Shop(identity={"refund": lambda args: args["cents"]}, across_runs=["refund"])
    for _ in range(2):
        asked = await shop.call()
        assert [text(await shop.answer(asked)) for _ in range(2)] == ["refunded 1"] * 2
    assert shop.made == [250] and shop.is_at_rest()


async def test_a_client_of_an_older_revision_is_asked_in_mid_call():
    shop = Shop()
    async with Client(shop.replica(), mode="legacy", elicitation_callback=shop.yes) as client:
        for _ in range(2):
            reply = await client.call_tool("refund", {"cents": 250}, meta={MCP_KEY: "a"})
    assert (text(reply), shop.made, shop.is_at_rest()) == ("refunded 1", [250], True)


async def test_a_call_that_its_client_cuts_short_is_in_doubt():
    shop = Shop()
    shop.hangs = asyncio.Event()
    calling = asyncio.create_task(shop.call("unasked", key="a"))
    await shop.hangs.wait()
    calling.cancel()
    await asyncio.wait([calling])
    with refused("in_doubt"):
        await shop.call("unasked", key="a")
    assert (shop.made, list(shop.approvals.stalled())) == ([250], ["key:a"])


async def test_bad_arguments_are_no_call():
    shop = Shop()
    assert (await shop.call("unasked", "many", key="a")).is_error
    assert text(await shop.call("unasked", key="a")) == "refunded 1"


async def test_a_tool_may_call_another_unless_it_is_read_only():
    assert text(await Shop().call("dispatch")) == "refunded 1"
    shop = Shop(read_only=["dispatch"])
    assert (await shop.call("dispatch")).is_error and shop.made == []


async def test_a_misused_guard_names_the_cause():
    shop = Shop(idempotent=["refunt"])
    with raises(ValueError, "already guarded"):
        guard(shop.replica(), shop.approvals)
    with raises(Unsupported, "MCPServer"):
        guard(object(), shop.approvals)
    with raises(MCPError):
        await shop.call("unasked")
    assert shop.made == []


run_cases(globals())
