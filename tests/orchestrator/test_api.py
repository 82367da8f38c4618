"""`resumebench.run` from a script. test_packaging.py runs the notebook."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import numpy as np
import pytest

import resumebench
from resumebench.errors import InstrumentError

NOTEBOOK = Path(__file__).parents[2] / "examples/gate_to_figure.ipynb"
DYING_GATE = """
import os

class Gate:
    def answer(self, run, question, answer):
        os._exit(9)

def open(setup):
    return Gate()
"""
SMALL = {"jitter_ms": 0, "node_ms": 300, "reps": 1}


@pytest.mark.slow
def test_it_runs_in_an_event_loop_off_the_main_thread(tmp_path, capsys):
    async def race():
        keys = {"racers": np.arange(2, 4), "gate": ("none",), **SMALL}
        return resumebench.run("race", out=tmp_path / "run", progress=False, **keys)

    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(asyncio.run, race()).result()
    assert run.trials[["racers", "outcome"]].values.tolist() == [[n, "duplicated"] for n in (2, 3)]
    assert run.cells.equals(resumebench.load(run.folder).cells)
    assert (run.folder / "report.html").exists()
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_a_failure_of_the_instrument_is_raised(tmp_path):
    (gate := tmp_path / "dying.py").write_text(DYING_GATE)
    with pytest.raises(InstrumentError, match="continuing=True"):
        resumebench.run("race", gate=gate, racers=2, out=tmp_path / "run", **SMALL)
    assert list(resumebench.load(tmp_path / "run").cells.verdict) == ["inconclusive"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"racer": 2}, 'Did you mean "racers"'),
        ({"racers": range(0)}, "empty list"),
        ({"racers": {2, 4}}, '"racers" must be'),
        ({"reps": [1, 2]}, "one whole number"),
    ],
)
def test_a_wrong_key_is_refused_before_anything_is_written(keys, said, tmp_path):
    with pytest.raises(resumebench.BadInput, match=said):
        resumebench.run("race", out=tmp_path / "run", **keys)
    assert not any(tmp_path.iterdir())


def test_the_notebook_is_stored_without_outputs():
    cells = nbformat.read(NOTEBOOK, 4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
