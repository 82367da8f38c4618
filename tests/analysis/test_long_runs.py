"""The trials of a long run are kept compressed. That changes no result, and saves memory."""

import gc
import tracemalloc
from pathlib import Path

import pytest

from resumebench.analysis import tidy
from resumebench.analysis.report.chapter import Chapter
from resumebench.analysis.run import HISTORY, MANIFEST, read_run
from resumebench.analysis.summary import summarize

HERE = Path(__file__).parent
TIMED_KILL = HERE / "released" / "timed-kill"


@pytest.fixture
def compressing(monkeypatch):
    return lambda: monkeypatch.setattr("resumebench.analysis.run._MOST_BYTES_PARSED", 0)


def multiplied(source, times, out):
    run = read_run(source)
    out.mkdir()
    reps = run.manifest.reps
    (out / MANIFEST).write_text(
        run.manifest.model_copy(update={"reps": reps * times}).model_dump_json()
    )
    copies = (
        t.model_copy(update={"rep": t.rep + n * reps}) for n in range(times) for t in run.history
    )
    (out / HISTORY).write_text("".join(t.model_dump_json() + "\n" for t in copies))
    return out


@pytest.mark.parametrize(
    "name", ["released/check", "released/fault", "released/paper/cross-host", "released-2/chaos"]
)
def test_compressed_trials_give_the_same_results(compressing, name):
    def results():
        summary = summarize(read_run(HERE / name))
        tables = tidy.trials(summary).to_csv(), tidy.emissions(summary).to_csv()
        return summary.as_json(), tables

    parsed = results()
    compressing()
    assert results() == parsed


@pytest.mark.parametrize(("source", "times"), [("paper/cross-host", 10), ("fault", 10)])
def test_a_trial_takes_under_4_kb_at_the_peak(compressing, tmp_path, source, times):
    """Parsed, each of these takes over 20 kB."""
    compressing()

    def peak(times):
        folder = multiplied(HERE / "released" / source, times, tmp_path / str(times))
        gc.collect()
        tracemalloc.start()
        try:
            summary = summarize(read_run(folder))
            return len(summary.run.history), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    _, (few, less), (many, more) = peak(1), peak(2), peak(times)
    assert (more - less) / (many - few) < 4000


def test_the_map_of_timed_kills_is_thinned_and_keeps_a_rare_outcome(tmp_path, monkeypatch):
    monkeypatch.setattr("resumebench.analysis.kinds.kill._MOST_TIMED_DOTS", 5)
    folder = multiplied(TIMED_KILL, 20, tmp_path / "run")
    sound = summarize(read_run(TIMED_KILL))
    trial = next(t for c in sound.cells for t in c.valid if t.faults and t not in c.violating)
    odd = trial.model_copy(update={"rep": 999, "void": "odd"})
    with (folder / HISTORY).open("a") as history:
        history.write(odd.model_dump_json() + "\n")
    sections = Chapter(summarize(read_run(folder))).sections
    section = next(section for section in sections if section.name == "timed-kills")
    marks = {trace.name: len(trace.x) for trace in section.figure.data}
    assert marks.pop("void") == 1
    assert 0 < max(marks.values()) <= 10
    assert "at most 5 kills of each outcome" in section.caption
