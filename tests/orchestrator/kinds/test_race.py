"""Real LangGraph, on real stores."""

GATES = ["none", "resumegate", "remit"]
# Long enough that every racer arrives in time on a busy machine too.
NODE_MS = 600


def test_k_racers_pay_k_times_and_once_behind_either_gate(measure, backend):
    summary = measure(
        kind="race", backend=backend, gate=GATES, racers=[2, 6], node_ms=NODE_MS, reps=2
    )
    for cell in summary["cells"]:
        if cell["gate"] == "none":
            assert (cell["emissions"], cell["verdict"]) == ([cell["racers"]] * 2, "violated")
        else:
            assert (cell["emissions"], cell["verdict"]) == ([1, 1], "held")
        # remit's racers can also fail, when they race to make its table on first use.
        if cell["gate"] == "resumegate":
            assert cell["refused_racers"] == 2 * (cell["racers"] - 1)
    stock, *others = summary["run"].manifest.packages.values()
    assert [versions["langgraph"] for versions in others] == [stock["langgraph"]]


def test_isolation_changes_no_verdict(measure):
    isolations = ["warm", "fork", "cold"]
    summary = measure(
        kind="race", gate=GATES[:2], isolation=isolations, racers=2, node_ms=NODE_MS, reps=1
    )
    assert [cell["verdict"] for cell in summary["cells"]] == ["violated"] * 3 + ["held"] * 3


def test_conflicting_answers_both_fire_unless_gated(measure):
    summary = measure(
        kind="race",
        gate=GATES[:2],
        answers="conflicting",
        answer_by=["thread", "ticket"],
        racers=2,
        node_ms=NODE_MS,
        reps=1,
    )
    trials = [cell.valid for cell in summary["typed"].cells]
    for cell in summary["cells"]:
        fired = {emission.answer for emission in trials[cell["cell"]][0].approved_emissions()}
        expected = (2, "violated") if cell["gate"] == "none" else (1, "held")
        assert (len(fired), cell["verdict"]) == expected


def test_threads_on_one_saver(measure, backend):
    keys = {"racers_as": "threads", "racers": 8, "node_ms": NODE_MS, "reps": 1}
    stock, gated = measure(kind="race", backend=backend, gate=GATES[:2], **keys)["cells"]
    assert (stock["emissions"], gated["emissions"], gated["verdict"]) == ([8], [1], "held")


def test_racers_that_never_meet_leave_the_cell_inconclusive(measure):
    # The first repetition's offsets are 0.84 and 0.13 of the jitter.
    summary = measure(kind="race", racers=2, jitter_ms=2000, reps=1)
    assert (summary["cells"][0]["emissions"], summary["cells"][0]["verdict"]) == (
        [1],
        "inconclusive",
    )
    assert all(call.began_ns >= call.due_ns for call in summary["run"].history[0].calls_as("racer"))


def test_a_pinned_subject_runs_in_an_environment_of_its_own(measure):
    summary = measure(kind="race", subject="langgraph==1.2.9", node_ms=NODE_MS, reps=1)
    [versions] = summary["run"].manifest.packages.values()
    assert (versions["langgraph"], versions["langgraph-checkpoint"]) == ("1.2.9", "4.1.1")
    assert "plotly" not in versions
    assert summary["cells"][0]["emissions"] == [4]


def test_the_window_is_found_by_search_and_the_gate_has_none(measure):
    summary = measure(kind="window", gate=GATES[:2], node_ms=[150, 300], reps=1)
    windows = [cell["window_ms"] for cell in summary["cells"]]
    assert windows[2:] == [0, 0]
    assert [cell["verdict"] for cell in summary["cells"]] == ["violated"] * 2 + ["held"] * 2
    # Load can only lengthen a resume. How close the slope is to 1 is a benchmark's to show.
    assert windows[0] > 75
    assert windows[1] > 150
    assert [fit["arm"] for fit in summary["fits"]] == [{"gate": "none"}]
