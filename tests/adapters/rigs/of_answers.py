"""A yes permits one call: the one that the framework has asked about."""

from contextlib import suppress

from case import Case, approvals, framework

from resumegate import AlreadyAnswered, InDoubt, NotPermitted, UnknownTicket, Unsupported

SHOWN = {"tool": "refund", "arguments": {"cents": 250}}


def calls_of(case):
    return approvals._block(approvals._gate.tables.receipts(case.run))


async def test_a_question_is_pending_and_stores_no_intent_and_its_yes_pays_once(streams):
    case = Case(streams)
    await case.start()
    assert (case.pending(), calls_of(case)) == ({case.questions[0]: SHOWN}, [])
    await case.succeeds()
    await case.fails(AlreadyAnswered)
    assert (case.paid, case.pending()) == ([250], {})


async def test_a_question_that_was_asked_outside_a_block_is_answered_all_the_same(streams):
    case = Case(streams)
    case.questions = await (await case.open()).start()
    await case.succeeds()
    assert case.paid == [250]
    assert case.questions[0] not in [each.ticket for each in approvals.pending(10_000)]


async def test_a_no_pays_nothing_even_if_the_framework_takes_it_for_a_yes(streams):
    for said in (False, *framework.NOES):
        for given in (False, True):
            case = Case(streams)
            await case.succeeds(said, given=given)
            assert (case.paid, len(case.told)) == ([], 1)
    assert "rejected" in case.told[0][0]


async def test_a_yes_in_the_frameworks_own_form_pays(streams):
    for said in framework.YESES:
        case = Case(streams)
        await case.succeeds(said, given=True)
        assert case.paid == [250]


async def test_what_is_neither_yes_nor_no_pays_nothing_and_leaves_the_question_open(streams):
    case = Case(streams)
    for said in (None, "perhaps", 1, {"approved": "no"}):
        await case.fails(NotPermitted, said, given=True)
        assert (case.paid, case.told, len(case.pending())) == ([], [], 1)
    await case.succeeds("perhaps", given=True, permits=True)
    assert case.paid == [250]


async def test_a_yes_does_not_pay_other_arguments(streams):
    case = Case(streams)
    await case.send(True, edit={"cents": 9000})
    assert 9000 not in case.paid


async def test_an_edit_pays_its_own_arguments(streams):
    if edited := getattr(framework, "edited", None):
        case, edit = Case(streams), {"cents": 100}
        await case.fails(NotPermitted, edited(edit), given=True)
        await case.fails(NotPermitted, True, edit=edit)
        await case.succeeds(edited(edit), given=True, edit=edit)
        assert case.paid == [100]


async def test_a_yes_that_never_reaches_the_tool_is_listed_and_can_be_sent_again(streams):
    case = Case(streams)
    assert await case.send(True, given=False) is None
    assert (case.paid, approvals.stalled()[case.run].state) == ([], "interrupted")
    await case.succeeds()
    assert case.paid == [250]


async def test_an_approved_call_runs_neither_outside_a_block_nor_in_a_turn(streams):
    case = Case(streams)
    await case.start()
    try:
        await case.rig.resume(True, None)
    except Unsupported as error:
        assert "outside `with approvals.answer" in str(error)
    try:
        async with approvals.turn(case.run):
            await case.rig.resume(True, None)
    except NotPermitted:
        assert (case.paid, case.told) == ([], [])
    else:
        raise AssertionError(f"not refused, and paid {case.paid}")


async def test_a_later_message_that_carries_an_old_yes_pays_nothing(streams):
    case = Case(streams)
    await case.succeeds()
    approvals.ask(case.run, "another", "Mail the receipt?")
    for block in (approvals.turn(case.run), approvals.answer(case.run, "another", True)):
        with suppress(NotPermitted):
            async with block:
                await case.rig.resume(True, None)
        assert case.paid == [250]


async def test_a_call_that_needs_no_approval_is_made_after_a_yes_and_after_a_no(streams):
    for said in (True, False):
        case = Case(streams, asks=False)
        approvals.ask(case.run, "another", "Go on?")
        async with approvals.answer(case.run, "another", said):
            await (await case.open()).start()
        assert case.paid == [250] and case.run not in approvals.stalled()


async def test_a_yes_that_the_handler_forgets_to_pass_on_can_be_withdrawn(streams):
    case = Case(streams)
    await case.start()
    async with approvals.answer(case.run, case.questions[0], True):
        pass
    assert case.run in approvals.stalled()
    approvals.withdraw(case.run, case.questions[0])
    await case.succeeds(False, given=True)
    assert case.paid == []


async def test_an_answer_to_another_id_is_refused(streams):
    case = Case(streams)
    await case.start()
    case.questions = ["call_of_another_chat"]
    await case.fails(UnknownTicket)


async def test_the_calls_of_one_turn_are_each_made_once(streams):
    case = Case(streams, turns=[[{"cents": 250}] * 2 + [{"cents": 1}]], model_errors=1)
    assert await case.send()
    await case.succeeds()
    due = [250] if getattr(framework, "TURNS_DOWN_ALL_BUT_ONE_CALL", False) else [1, 250, 250]
    assert sorted(case.paid) == due and len(set(case.keys)) == len(due)


async def test_a_second_question_has_a_yes_of_its_own(streams):
    case = Case(streams, turns=[[{"cents": 250}], [{"cents": 900}]])
    await case.succeeds()
    assert case.paid == [250]
    assert [shown["arguments"] for shown in case.pending().values()] == [{"cents": 900}]
    await case.succeeds()
    assert case.paid == [250, 900]


async def test_a_model_that_uses_an_id_again_has_each_approved_call_made(streams):
    case = Case(streams, call_id="functions.refund:0")
    for paid in ([250], [250, 900]):
        case.turns = [[{"cents": paid[-1]}]]
        await case.start()
        case.questions = list(case.pending())
        await case.succeeds()
        assert case.paid == paid


async def test_so_has_each_call_that_needs_no_approval(streams):
    case = Case(streams, call_id="functions.refund:0", asks=False)
    await case.succeeds()
    await case.succeeds()
    assert case.paid == [250, 250]


async def test_a_new_yes_does_not_pay_while_a_call_is_in_doubt(streams):
    case = Case(streams, TimeoutError("no reply"), idempotent=["refund"])
    await case.fails(TimeoutError)
    case.questions = await case.rig.start()
    await case.fails(InDoubt)
    assert case.paid == [250]


async def test_nor_does_it_once_a_deploy_has_renamed_the_tool(streams):
    for options in ({}, {"idempotent": ["refund"]}):
        case = Case(streams, TimeoutError("no reply"), **options)
        await case.fails((InDoubt, TimeoutError))
        await case.deploy("refund_order")
        await case.fails(InDoubt)
        assert case.paid == [250] and case.run in approvals.stalled()


async def test_a_yes_for_a_tool_does_not_pay_under_its_new_name(streams):
    case = Case(streams)
    await case.start()
    old_questions = case.questions
    await case.deploy("refund_order")
    case.questions = old_questions
    await case.fails(NotPermitted)
    assert case.paid == []


async def test_a_tool_that_asks_for_itself_is_answered_like_any_other(streams):
    if "asks itself" in framework.SOURCES:
        for said, paid in ((True, [250]), (False, [])):
            case = Case(streams, source="asks itself")
            case.questions = await (await case.open()).start()
            await case.succeeds(said, given=True)
            assert case.paid == paid


async def test_a_run_that_the_gate_does_not_know_is_answered_after_ask(streams):
    case = Case(streams)
    await case.start()
    case.run += "-parked-before"
    await case.fails(UnknownTicket)
    approvals.ask(case.run, case.questions[0], SHOWN, permits=("refund", {"cents": 250}))
    await case.succeeds()
    assert case.paid == [250]
