"""The exhaustive search on real processes, where the answer is known."""

from pathlib import Path

import pytest

from resumebench.analysis.kinds.chaos.results import searched_in
from resumebench.errors import BadInput
from resumebench.orchestrator.plan.scenario import parse_scenario

EXHAUSTIVE = {"kind": "chaos", "search": "exhaustive", "lease_s": 0.1}


@pytest.fixture
def lock(tmp_path):
    def write(flaw):
        source = (Path(__file__).parents[2] / "toy_lock.py").read_text()
        (path := tmp_path / f"{flaw}.py").write_text(source.replace('= "none"\n', f"= {flaw!r}\n"))
        return str(path)

    return write


def test_stock_langgraph_fails_with_an_empty_node_and_resumegate_passes(measure, backend):
    faults = "kill" if backend == "sqlite" else "none"  # all of them would take a minute
    found = measure(**EXHAUSTIVE, backend=backend, gate=["none", "resumegate"], faults=faults)
    stock, gated = found["typed"].cells
    assert (stock.verdict, stock.evidence) == ("violated", "pay fired 2 times")
    assert (stock.node_ms, stock.faults_landed, stock.shrunk_steps) == (0, 0, 4)
    assert gated.verdict == "held", gated.evidence
    assert gated.interleavings > 10 and (gated.faults_landed > 5 or faults == "none")
    paused = {"before read threads", "before get_tuple", "before admit", "before pay"}
    assert paused <= set(searched_in(gated).points)


def test_a_gap_between_check_and_claim_is_found_and_replayed(cli, lock, tmp_path):
    sets = [f"--set={key}={value}" for key, value in EXHAUSTIVE.items() if key != "kind"]
    (tmp_path / "lock.toml").write_text(f'kind = "chaos"\nsubject = "{lock("gap")}"')
    told = cli("run", "lock.toml", *sets, "--out", "out").stdout
    assert '2. Racer 1 is sent the answer, and is paused at "claiming".' in told
    assert "resumebench replay out c0r0" in told
    assert "The same outcome: duplicated." in cli("replay", "out", "c0r0").stdout


def test_sound_locks_pass_even_if_one_racer_has_to_wait_for_the_other(measure, lock):
    found = measure(**EXHAUSTIVE, subject=[lock("none"), lock("blocking")], faults="kill")
    assert [cell["verdict"] for cell in found["cells"]] == ["held", "held"]
    assert (
        "two racers at the question, paused at 3 points, with at most one kill" in found["finding"]
    )


def test_a_search_that_is_cut_short_has_not_held(measure, lock):
    (cell,) = measure(**EXHAUSTIVE, subject=lock("none"), duration_s=0.001)["cells"]
    assert cell["verdict"] == "inconclusive"
    assert "duration_s" in cell["evidence"]


def test_a_fault_of_the_random_search_is_refused():
    with pytest.raises(BadInput, match=r'no fault "stall".*: all, none, kill, freeze'):
        parse_scenario({**EXHAUSTIVE, "faults": "kill+stall"}, "test", "test")
