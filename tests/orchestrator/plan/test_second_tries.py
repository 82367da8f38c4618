"""A probe that was void beside others is run again alone."""

from resumebench.analysis.history import TrialHistory
from resumebench.orchestrator.kinds.kind import TrialResult
from resumebench.orchestrator.plan.slots import with_second_tries


def result(void=None):
    return TrialResult(TrialHistory(cell=0, rep=0, void=void))


def test_only_a_void_trial_is_run_again_and_only_after_the_rest():
    events = []

    def first_tries():
        for slot, void in (("a", "hangs"), ("b", None)):
            events.append(slot)
            yield slot, result(void)

    def again(slot, first):
        events.append(f"{slot} again, as it {first.history.void}")
        return result()

    final = [(slot, one.history.void) for slot, one in with_second_tries(first_tries(), again)]
    assert (events, final) == (["a", "b", "a again, as it hangs"], [("b", None), ("a", None)])


def test_second_tries_end_once_two_were_void_too():
    firsts = [(slot, result("first")) for slot in range(4)]
    final = with_second_tries(firsts, lambda slot, first: result("second"))
    assert [one.history.void for _, one in final] == ["second", "second", "first", "first"]
