"""The instrument against subjects whose right verdict is known."""

import pytest


@pytest.mark.parametrize(
    ("flaw", "outcome", "verdict", "emissions"),
    [
        ("none", "once", "held", 1),
        ("babbles", "once", "held", 1),
        ("unguarded", "duplicated", "violated", 3),
        ("refuses", "stranded", "violated", 0),
        ("garbles", "stranded", "violated", 0),
        ("skips", "lost", "violated", 0),
        ("forgets", "lost", "violated", 0),
        ("swaps", "wrong_answer", "violated", 1),
        ("misremembers", "wrong_answer", "violated", 1),
        ("holds", "in_doubt", "held", 1),
    ],
)
def test_each_flaw_gets_its_outcome(measure, toy, flaw, outcome, verdict, emissions):
    [cell] = measure(kind="race", subject=toy(flaw), racers=3, node_ms=400, reps=2)["cells"]
    assert (cell["outcomes"], cell["verdict"]) == ({outcome: 2}, verdict)
    assert cell["emissions"] == [emissions] * 2


def test_a_race_flags_a_yes_that_is_paid_after_a_no_was_accepted(measure, toy):
    found = measure(kind="race", subject=toy("overrules"), racers=2, answers="conflicting", reps=1)
    [cell], [sentence] = found["cells"], found["typed"].sentences()
    assert "answered false was accepted, and fired pay with true" in sentence
    assert (cell["verdict"], list(cell["rules"])) == ("violated", ["unapproved"])


def test_a_lone_racer_shows_nothing(measure, toy):
    [cell] = measure(kind="race", subject=toy("unguarded"), racers=1, reps=2)["cells"]
    assert (cell["outcomes"], cell["verdict"]) == ({"once": 2}, "inconclusive")


def test_a_worker_that_dies_voids_its_trial_and_is_explained(measure, toy):
    summary = measure(kind="race", subject=toy("dies"), reps=5, failing=True)
    [cell] = summary["cells"]
    assert (cell["outcomes"], cell["verdict"]) == ({"void": 2}, "inconclusive")
    [failure] = summary["failures"]
    assert "exited with status 7" in failure
    assert "the toy's last words" in failure


def test_a_reader_that_can_read_nothing_is_no_evidence(measure, toy):
    summary = measure(kind="race", subject=toy("blind"), reps=1, failing=True)
    assert summary["cells"][0]["outcomes"] == {"void": 1}
    assert "cannot read" in summary["failures"][0]


def test_an_emission_that_no_trial_counts_spoils_a_pass(measure, toy):
    summary = measure(kind="race", subject=toy("strays"), node_ms=400, reps=1, failing=True)
    assert summary["cells"][0]["verdict"] == "inconclusive"
    assert summary["run"].manifest.strays == ['pay of run "another run"']


def test_a_worker_that_hangs_is_given_up(measure, toy):
    summary = measure(kind="race", subject=toy("hangs"), timeout_s=2, reps=1, failing=True)
    assert summary["cells"][0]["outcomes"] == {"void": 1}
    assert "no answer to resume after 2 s" in summary["failures"][0]


def test_a_cell_that_cannot_run_as_labelled_is_unsupported(measure):
    [cell] = measure(kind="race", backend="files")["cells"]
    assert (cell["trials"], cell["verdict"]) == (0, "unsupported")


def test_a_broken_subject_does_not_lose_the_others(measure, toy, tmp_path):
    broken = tmp_path / "broken.py"
    broken.write_text("import no_such_package")
    summary = measure(kind="race", subject=[str(broken), toy("skips")], reps=1, failing=True)
    assert [cell["verdict"] for cell in summary["cells"]] == ["inconclusive", "violated"]
    assert "No module named 'no_such_package'" in summary["failures"][0]
