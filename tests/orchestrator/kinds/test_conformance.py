"""Kind `conformance` as a user meets it: its keys, its matrix, and the paper beside it."""

import csv
import dataclasses
import json
from pathlib import Path

import pytest
from toy_contract import with_flaw

from resumebench import scenarios
from resumebench.analysis.kinds.conformance.probes import PROBES
from resumebench.analysis.kinds.conformance.properties import PROPERTIES
from resumebench.analysis.kinds.conformance.tables import MATRICES
from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.conformance.cell import expand
from resumebench.orchestrator.plan.scenario import load_scenario

PUBLISHED = Path(scenarios.__file__).parent / "paper" / "published" / "conformance.csv"
CLAIMS = list(csv.DictReader(PUBLISHED.read_text().splitlines()))


def cells_of(name, *settings):
    return expand(load_scenario(name, settings).cells, None)


def test_the_standard_probes_cover_every_property_that_all_frameworks_have():
    probed = {cell.property for cell in cells_of("conformance")}
    assert probed == set(PROPERTIES) - {"consent", "clients"}


def test_the_matrix_has_one_place_for_every_probe():
    assert sorted(name for names in MATRICES.values() for name in names) == sorted(PROPERTIES)
    assert {probe.property for probe in PROBES.values()} == set(PROPERTIES)


def test_property_and_probe_narrow_the_run():
    cells = cells_of("conformance", "property=fd,cv", "gate=none")
    assert [(c.property, c.probe) for c in cells] == [("FD", "fork"), ("CV", "invalid-write")]
    with pytest.raises(BadInput, match='"race" probes CO-e'):
        cells_of("conformance", "property=FD", "probe=race")
    with pytest.raises(BadInput, match='Did you mean "fork"'):
        cells_of("conformance", "probe=frok")


def test_a_gate_that_does_not_fit_is_left_out_unless_nothing_else_was_asked_for():
    gated = {(c.subject, c.gate) for c in cells_of("paper/conformance") if c.gate != "none"}
    assert gated == {("langgraph==1.2.9", "remit"), ("langgraph==1.2.9", "resumegate")}
    assert {cell.gate for cell in cells_of("conformance", "subject=pydantic-graph")} == {"none"}
    assert {cell.gate for cell in cells_of("conformance", "subject=adk")} == {"none", "resumegate"}
    asked = cells_of("conformance", "subject=crewai", "gate=remit")
    assert all(cell.unsupported() for cell in asked)


def test_the_papers_scenarios_probe_every_published_verdict():
    probed = {
        (cell.subject, cell.backend if cell.variant == "usual" else cell.variant, cell.probe)
        for name in ("conformance", "conformance-postgres", "conformance-variants")
        for cell in cells_of(f"paper/{name}")
    }
    for claim in CLAIMS:
        for setting in claim["settings"].split():
            assert (f"{claim['subject']}=={claim['version']}", setting, claim["probe"]) in probed
        assert claim["property"] in PROPERTIES


def test_langgraph_in_memory_comes_out_as_published(measure):
    published = {c["probe"]: c["verdict"] for c in CLAIMS if "memory" in c["settings"]}
    keys = {"kind": "conformance", "variant": "memory", "reps": 1}
    *cells, forks = measure(probe=[*published, "fork-two-checkpoints"], **keys)["cells"]
    assert {cell["probe"]: cell["verdict"] for cell in cells} == published
    assert forks["evidence"].endswith('ran with "a", "b", "a", "b"')
    with pytest.raises(BadInput, match="the variant memory takes only"):
        cells_of("conformance", "variant=memory", "probe=race")


def test_llamaindex_in_two_steps_comes_out_as_published(measure):
    keys = {"subject": "llamaindex==2.22.2", "variant": "two-steps", "probe": "all", "reps": 1}
    cells = measure(kind="conformance", **keys)["cells"]
    assert {(cell["verdict"], cell["paper_verdict"]) for cell in cells} == {("held", "held")}


def test_a_claim_binds_on_the_read_path_alone(measure):
    gates = ["claim-on-write", "claim-on-read"]
    cells = measure(kind="race", gate=gates, racers=2, node_ms=600, reps=1)["cells"]
    assert [(c["emissions"], c["refused_racers"]) for c in cells] == [([2], 1), ([1], 1)]


def test_langgraph_comes_out_as_published(cli, tmp_path):
    published = [c["probe"] for c in CLAIMS if c["version"] == "1.2.9" and "sql" in c["settings"]]
    more = ["crash-continue", "resubmit-control", "tasks-crash-continue", "code-above-question"]
    settings = ["--set", f"probe={','.join(published + more)}", "--set", "gate=none"]
    done = cli("run", "conformance", *settings, "--set", "reps=1", "--out", "run")
    assert done.returncode == 0, done.stderr
    assert f"{len(published)} of {len(published)} published verdicts came out alike" in done.stdout
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["fork-same-checkpoint", "FD", "wrong", "answer"] in rows
    assert "FD: fork determinism." in done.stdout

    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    cells = {cell["probe"]: cell for cell in summary["cells"]}
    assert [cells[name]["verdict"] for name in more] == ["held", "violated", "held", "violated"]
    assert cells["crash-resubmit"]["repeated_finished"] == 1
    assert "the step ran with true, true" in (tmp_path / "run" / "report.html").read_text()

    uncited = summarize(dataclasses.replace(read_run(tmp_path / "run"), published={}))
    assert [c.verdict for c in uncited.cells] == [c["verdict"] for c in summary["cells"]]


def test_the_matrix_sets_subjects_side_by_side(cli, tmp_path):
    subjects = ",".join(with_flaw(flaw, tmp_path) for flaw in ("none", "reruns_above"))
    settings = ["--set", f"subject={subjects}", "--set", "probe=interrupt,code-above-question"]
    done = cli("run", "conformance", *settings, "--set", "gate=none", "--out", "run", "--strict")
    assert done.returncode == 1, done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["none.py", "✓", "✓"] in rows
    assert ["reruns_above.py", "✓", "✗*"] in rows
