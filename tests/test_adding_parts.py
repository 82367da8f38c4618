"""A gate and a store are added from docs/architecture.md alone: its files, and its commands."""

import hashlib
import json
import re
import shlex
from pathlib import Path

import pytest

from resumebench.analysis.report.chapter import Chapter
from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize

PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
# Fewer trials, and a node so long that the racers meet on any machine.
NARROWED = ["--set=reps=1", "--set=racers=2", "--set=jitter_ms=0", "--set=node_ms=1000"]


@pytest.fixture
def follow(cli, tmp_path):
    def run(title):
        section = PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
        [(name, code)] = re.findall(r"```python\n# (\w+\.py)\n(.*?)```", section, re.S)
        [command] = re.findall(r"```sh\nresumebench (.*?)\n```", section, re.S)
        (tmp_path / name).write_text(code)
        done = cli(*shlex.split(command), *NARROWED, "--out", "run")
        assert done.returncode == 0, done.stderr
        manifest = json.loads((tmp_path / "run/manifest.json").read_text())
        assert manifest["files"] == {name: hashlib.sha256(code.encode()).hexdigest()}
        return summarize(read_run(tmp_path / "run"))

    return run


def test_a_gate_is_an_arm_with_its_own_name_and_colour(follow, measure, tmp_path):
    summary = follow("Adding a gate")
    names = ["first_wins.py (claim_ttl_s 1)", "first_wins.py (claim_ttl_s 5)"]
    assert [cell.gate for cell in summary.cells] == ["none", "resumegate", *names]
    assert [cell.emissions for cell in summary.cells] == [[2], [1], [1], [1]]
    plot = next(part.figure for part in Chapter(summary).sections if part.name == "emissions")
    colours = {trace.name: trace.marker.color for trace in plot.data if trace.marker.color}
    assert (list(colours)[2:], len(set(colours.values()))) == (names, 4)

    gates = ["resumegate", str(tmp_path / "first_wins.py")]
    ours, own = measure(kind="overhead", gate=gates, reps=1, runs=2)["cells"]
    assert ours["verdict"] == own["verdict"] == "held"
    # Stock commits twice. The claim and its release are timed with the resume, and counted.
    assert (own["commits_per_resume"], own["refusal_p50_ms"] > 0) == (4, True)


def test_a_store_holds_a_bundled_subjects_runs(follow, tmp_path):
    summary = follow("Adding a store")
    own = [cell for cell in summary.cells if cell.backend == "here_store.py"]
    assert [(cell.gate, cell.emissions) for cell in own] == [("none", [2]), ("resumegate", [1])]
    assert summary.run.manifest.backends["here_store.py"] == {"location": "the current directory"}
    assert {path.name for path in tmp_path.iterdir()} == {"here_store.py", "run"}
