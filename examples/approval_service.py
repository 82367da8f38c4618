"""A support agent whose refunds need approval. Any number of replicas may share one database.

    pip install './core[sqlite,postgres,langchain]' fastapi uvicorn
    export DATABASE=chats.db   # or postgresql://...
    export STAFF='{"ada": {"token": "choose-one", "roles": ["reviewer", "operator"]}}'
    resumegate setup examples/approval_service.py:open_agent
    uvicorn --app-dir examples approval_service:api

    curl localhost:8000/chats/17/messages --json '{"text": "Refund order A-1"}'
    curl --oauth2-bearer choose-one localhost:8000/questions
    curl --oauth2-bearer choose-one localhost:8000/chats/17/decisions \\
        --json '{"ticket": "...", "decisions": [{"type": "approve"}]}'

The model is scripted, unless MODEL names one as `create_agent` takes it. A customer's routes check
nobody: put your own sign-in before them.
"""

import asyncio
import json
import logging
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated, Any, Literal
from uuid import uuid4

from fastapi import Body, FastAPI, HTTPException, Path, Request
from fastapi.encoders import jsonable_encoder
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel
from staff import Operator, Reviewer

import resumegate
from resumegate import Gated, Pending, Refused, Status, current_call, gated
from resumegate.langchain import OnceMiddleware

SWEEP_EVERY_S, SHUTDOWN_S = 5.0, 25.0
logger = logging.getLogger("approval_service")

# The agent


class Declined(Exception):
    """The bank said no, so nothing was paid."""


async def send_to_bank(order: str, key: str) -> str:
    """Stands for a payment provider, which keeps `key` with the refund for an operator to find."""
    print(f"refunded {order} under key {key}", flush=True)
    return f"refund-{key[:8]}"


async def refund(order: str) -> str:
    """Refund an order in full."""
    call = current_call()
    assert call
    return await send_to_bank(order, call.key)


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> "ScriptedModel":
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        last = messages[-1]
        orders = re.findall(r"order ([\w-]+)", last.text) if last.type == "human" else []
        calls = [{"name": "refund", "args": {"order": each}, "id": uuid4().hex} for each in orders]
        text = f"The outcome: {last.text}" if last.type == "tool" else "Which order?"
        reply = AIMessage("I will ask for approval." if calls else text, tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


counts: Counter[tuple[str, str]] = Counter()


@asynccontextmanager
async def open_agent() -> AsyncIterator[Gated]:
    """Also the APP of the `resumegate` command."""
    database = os.environ.get("DATABASE", "chats.db")
    async with AsyncExitStack() as stack:
        saver: Any
        if "://" in database:
            pool: Any = AsyncConnectionPool(database, kwargs={"autocommit": True}, open=False)
            saver = AsyncPostgresSaver(await stack.enter_async_context(pool))
        else:
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(database))
        middleware: list[Any] = [
            HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["approve", "reject"]}}),
            # If your bank drops repeats of a key, add idempotent=["refund"]: then no doubt arises.
            OnceMiddleware(identity={"refund": lambda args: args["order"]}, no_effect=Declined),
        ]
        model = os.environ.get("MODEL") or ScriptedModel()
        agent = create_agent(
            model, [refund], middleware=middleware, checkpointer=saver, name="support"
        )
        yield gated(agent, on_event=lambda event: counts.update([(event.kind, event.outcome)]))


# Runs, which outlive the request that began them

agent: Gated
runs: set[asyncio.Task[Any]] = set()


def detach(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """A run that is cancelled in the middle of a refund would leave it in doubt."""
    task = asyncio.create_task(work)
    runs.add(task)
    task.add_done_callback(runs.discard)
    return task


async def streamed(chat: str, input: Any, by: str | None = None) -> StreamingResponse:
    """Lines of JSON: the messages as they come, and last the status with its open questions."""
    lines: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
    began = False

    async def run() -> None:
        nonlocal began
        try:
            async for message, _ in agent.astream(input, config(chat, by), stream_mode="messages"):
                began = True
                lines.put_nowait({"from": message.type, "text": message.text})
        except Exception:
            if not began:
                raise
            logger.exception("chat %r stopped short", chat)
        finally:
            lines.put_nowait(None)

    async def body(line: dict[str, Any] | None) -> AsyncIterator[str]:
        while line:
            yield json.dumps(line) + "\n"
            line = await lines.get()
        yield json.dumps(jsonable_encoder(await agent.astatus(config(chat)))) + "\n"

    task = detach(run())
    # The gate refuses before the first chunk, so a refusal can still have its HTTP status.
    if (first := await lines.get()) is None:
        await task
    return StreamingResponse(body(first), media_type="application/x-ndjson")


async def sweep_forever() -> None:
    while True:
        try:
            for chat, status in (await asyncio.shield(detach(agent.asweep()))).items():
                logger.warning("chat %r needs a person: %s", chat, status.error)
        except Exception:
            logger.exception("the sweep failed")
        await asyncio.sleep(SWEEP_EVERY_S)


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    global agent
    async with open_agent() as agent:
        sweeper = asyncio.create_task(sweep_forever())
        yield
        sweeper.cancel()
        await asyncio.wait({sweeper, *runs}, timeout=SHUTDOWN_S)


api = FastAPI(lifespan=lifespan)
Chat = Annotated[str, Path(pattern=r"^[\w-]{1,100}$")]
HTTP_STATUS: dict[type, int] = {
    resumegate.UnknownTicket: 404,
    resumegate.Cancelled: 410,
    resumegate.InvalidAnswer: 422,
    resumegate.InDoubt: 423,
    resumegate.Busy: 503,
    resumegate.LeaseLost: 503,
}


def config(chat: str, by: str | None = None) -> RunnableConfig:
    return {"configurable": {"thread_id": chat}, "metadata": {"answered_by": by}}


@api.exception_handler(Refused)
async def refused(request: Request, refusal: Refused) -> JSONResponse:
    kind = next((kind for kind in HTTP_STATUS if isinstance(refusal, kind)), type(refusal))
    reply = {"error": kind.__name__, "detail": str(refusal), "state": refusal.state}
    if isinstance(refusal, resumegate.AlreadyAnswered):
        reply["accepted"] = refusal.answer
    return JSONResponse(reply, HTTP_STATUS.get(kind, 409))


# For customers


@api.post("/chats/{chat}/messages")
async def send_message(chat: Chat, text: Annotated[str, Body(embed=True)]) -> StreamingResponse:
    """This drops a question that is still open. A chat that is busy or in doubt refuses it."""
    if (await agent.astatus(config(chat))).state == "interrupted":
        # What was approved comes first. If it fails again, the gate decides on the message.
        await asyncio.wait([detach(agent.arecover(config(chat)))])
    return await streamed(chat, {"messages": [{"role": "user", "content": text}]})


@api.get("/chats/{chat}")
async def read_chat(chat: Chat) -> dict[str, Any]:
    status = await agent.astatus(config(chat))
    messages = (await agent.aget_state(config(chat))).values.get("messages", [])
    return {**vars(status), "messages": [{"from": m.type, "text": m.text} for m in messages]}


# For reviewers


class Decision(BaseModel):
    type: Literal["approve", "reject"]
    message: str | None = None


@api.get("/questions")
async def list_questions(reviewer: Reviewer, after: str | None = None) -> list[Pending]:
    """For the next page, `after` is the last question's `cursor`."""
    try:
        return await agent.apending(after=after)
    except ValueError as error:
        raise HTTPException(422, str(error)) from error


@api.post("/chats/{chat}/decisions")
async def decide(
    chat: Chat,
    reviewer: Reviewer,
    ticket: Annotated[str, Body(pattern="^[0-9a-f]{32}$")],
    decisions: list[Decision],
) -> StreamingResponse:
    """An accepted answer stays accepted even if the agent cannot use it, so it is checked first."""
    for question in (await agent.astatus(config(chat))).questions:
        wanted = len(question.value["action_requests"])
        if question.ticket == ticket and len(decisions) != wanted:
            raise HTTPException(422, f"send one decision for each of the {wanted} actions")
    answer = {"decisions": [decision.model_dump(exclude_none=True) for decision in decisions]}
    return await streamed(chat, Command(resume={ticket: answer}), reviewer)


# For operators


@api.get("/doubts")
async def list_doubts(operator: Operator) -> dict[str, Status]:
    return await agent.astalled()


@api.post("/chats/{chat}/doubts/{key}/resolve")
async def resolve(
    chat: Chat, key: str, operator: Operator, result: Annotated[str, Body(embed=True)]
) -> Status:
    """The bank has a refund under this key, and `result` is what the tool would have returned."""
    await asyncio.shield(detach(agent.aresolve(config(chat, operator), result, key=key)))
    return await agent.astatus(config(chat))


@api.post("/chats/{chat}/doubts/{key}/retry")
async def retry(chat: Chat, key: str, operator: Operator) -> Status:
    """The bank has no refund under this key, and none can still be on its way."""
    await asyncio.shield(detach(agent.aretry(config(chat, operator), key=key)))
    return await agent.astatus(config(chat))


@api.get("/metrics", response_class=PlainTextResponse)
async def metrics() -> str:
    return "".join(
        f'resumegate_events_total{{kind="{kind}",outcome="{outcome}"}} {count}\n'
        for (kind, outcome), count in sorted(counts.items())
    )
