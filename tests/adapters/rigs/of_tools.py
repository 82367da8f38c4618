"""Every tool is guarded, wherever it comes from, unless it is named in `read_only`."""

from case import Case, approvals, framework

from resumegate import Unsupported
from resumegate.engine.fingerprints import key_of


def sources(*names):
    return [name for name in names if name in framework.SOURCES]


async def test_a_tool_that_nobody_named_is_guarded(streams):
    for source in sources("later", "handoff", "subagent", "nested"):
        case = Case(streams, TimeoutError("no reply"), source=source, asks=False)
        error = await case.send()
        doubts = [doubt.key for doubt in approvals.status(case.run).doubts]
        assert case.keys[0] in doubts, (source, error, doubts)
        assert (case.paid, case.told) == ([250], []), source


async def test_its_question_has_a_yes_and_a_no(streams):
    for source in sources("later", "handoff", "asking subagent"):
        case = Case(streams, TimeoutError("no reply"), source=source)
        approvals.resolve(case.run, await case.is_held(), "found at the bank")
        await case.succeeds()
        assert case.paid == [250], source
        case = Case(streams, source=source)
        await case.succeeds(False, given=True)
        assert case.paid == [], source


async def test_a_call_that_needs_no_approval_needs_no_block(streams):
    case = Case(streams, asks=False)
    await (await case.open()).start()
    assert case.paid == [250] and case.keys[0]


async def test_a_read_only_tool_is_left_alone(streams):
    error = TimeoutError("no reply")
    case = Case(streams, error, error, asks=False, read_only=["refund"])
    await case.succeeds()
    assert (set(case.keys), len(case.told)) == ({None}, 1)


async def test_its_question_is_answered_all_the_same(streams):
    case = Case(streams, read_only=["refund"])
    await case.succeeds()
    assert (case.keys, case.pending()) == ([None], {})


async def test_a_tool_that_the_provider_runs_is_refused_before_the_model_is_called(streams):
    case = Case(streams, source="hosted", asks=False)
    error = await case.send()
    assert "cannot guard 'bank'" in str(error), repr(error)
    assert isinstance(error, Unsupported) and (case.paid, case.told) == ([], [])
    await Case(streams, source="hosted", asks=False, read_only=["bank"]).succeeds()


async def test_a_misspelt_name_is_an_error(streams):
    for options in ({"names": ["refnud"]}, {"idempotent": ["refnud"]}):
        case = Case(streams, **options)
        assert "Did you mean 'refund'?" in str(error := await case.send()), repr(error)
        assert not case.keys
    await Case(streams, idempotent=["a_tool_that_comes_later"]).succeeds()


async def test_a_call_is_stored_under_the_id_that_it_had_in_schema_2(streams):
    case = Case(streams, call_id="call_7")
    await case.succeeds()
    stored_as = "call_7:5a304d76eb5eeb2578db4820c6bc245a"
    if hasattr(case.rig, "stored_as"):
        stored_as = case.rig.stored_as("call_7")
    [receipt] = approvals._block(approvals._gate.tables.receipts(case.run))
    assert receipt.slot == key_of(case.run, "refund", "call", stored_as)
