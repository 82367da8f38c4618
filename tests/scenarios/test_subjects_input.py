"""Naming a subject: a user's own, a bundled scenario fitted to one, and what can go wrong."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from resumebench.errors import BadInput, InstrumentError
from resumebench.orchestrator.plan.scenario import load_scenario
from resumebench.orchestrator.programs.table import program_named
from resumebench.scenarios.subjects.catalog import SUBJECTS, Entry

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "own_subject.py")
SMALL = ["--set=reps=1", "--set=racers=2", "--set=jitter_ms=0"]


def arms(scenario, *settings):
    return {(c.subject, c.backend, c.gate) for c in load_scenario(scenario, settings).cells}


@pytest.mark.parametrize("scenario", ["race", "window", "kill", "overhead", "conformance"])
def test_a_bundled_scenario_fits_the_subject(scenario):
    assert arms(scenario, "subject=temporal") == {("temporal", "temporal", "none")}


def test_fitting_spares_langgraph_and_what_the_user_chose():
    assert arms("race", "subject=dbos,langgraph") == {
        ("dbos", "sqlite", "none"),
        ("langgraph", "sqlite", "none"),
        ("langgraph", "sqlite", "resumegate"),
    }
    [cell, *_] = load_scenario("race", ["subject=dbos", "gate=resumegate"]).cells
    assert cell.unsupported() == "resumegate does not fit dbos"


def test_a_ticket_is_unsupported_where_answers_name_no_question():
    [cell, *_] = load_scenario("race", ["subject=crewai", "answer_by=ticket"]).cells
    assert "cannot name its question" in cell.unsupported()


def test_the_example_pays_once_in_a_race_and_claims_no_gate(measure):
    gates = ["none", "resumegate"]
    stock, gated = measure(kind="race", subject=EXAMPLE, reps=2, node_ms=300, gate=gates)["cells"]
    assert (stock["verdict"], stock["emissions"]) == ("held", [1, 1])
    assert gated["verdict"] == "unsupported"


def test_the_example_repeats_only_a_step_that_it_has_not_recorded(measure):
    cells = measure(kind="kill", subject=EXAMPLE, workflow="approval", lease_s=0.1)["cells"]
    unsafe = {"after s1", "before advance", "after pay", "before advance in resume"}
    assert {cell["point"] for cell in cells if cell["verdict"] != "held"} == unsafe


def test_an_installed_package_offers_a_subject_by_entry_point(cli, tmp_path):
    (about := tmp_path / "site" / "acme_orders-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: Acme_Orders\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[resumebench.subjects]\nacme = acme_subject\n")
    shutil.copy(EXAMPLE, about.parent / "acme_subject.py")
    env = {**os.environ, "PYTHONPATH": str(about.parent)}
    done = cli("run", "race", "--set=subject=acme", *SMALL, "--json", env=env)
    assert done.returncode == 0, done.stderr
    assert [(c["subject"], c["emissions"]) for c in json.loads(done.stdout)["cells"]] == [
        ("acme", [1])
    ]


def test_an_unknown_subject_gets_a_suggestion():
    with pytest.raises(BadInput, match=r'unknown subject "crew-ia"\. Did you mean "crewai"'):
        load_scenario("race", ["subject=crew-ia"])


def test_a_version_that_does_not_exist_is_bad_input(cli):
    done = cli("run", "race", "--set=subject=dbos==99.0.0")
    assert done.returncode == 2
    assert "no version of dbos==99.0.0" in " ".join(done.stderr.split())


def test_pydantic_graph_2_is_unsupported_with_the_reason(measure):
    measured = measure(kind="race", subject="pydantic-graph==2.82.0", reps=1)
    assert measured["cells"][0]["verdict"] == "unsupported"
    assert "has no FileStatePersistence" in measured["run"].manifest.unsupported[0]


def test_broken_subjects_do_not_lose_the_others(measure, tmp_path):
    (broken := tmp_path / "broken.py").write_text("import a_framework_that_is_missing")
    subjects = [str(broken), "dbos==99.0.0", EXAMPLE]
    measured = measure(kind="race", subject=subjects, reps=1, failing=True)
    assert measured["cells"][2]["emissions"] == [1]
    assert "a_framework_that_is_missing" in measured["failures"][0]
    assert "dbos==99.0.0" in measured["failures"][1]


def test_temporal_without_its_program_says_how_to_get_it(measure, monkeypatch, tmp_path):
    monkeypatch.setenv("RESUMEBENCH_TEMPORAL", str(tmp_path / "absent"))
    with pytest.raises(InstrumentError, match=r"absent.*temporalio-cli"):
        measure(kind="race", subject="temporal")


def test_a_missing_temporal_does_not_lose_the_others(measure, monkeypatch, tmp_path):
    monkeypatch.setenv("RESUMEBENCH_TEMPORAL", str(tmp_path / "absent"))
    measured = measure(kind="race", subject=["temporal", EXAMPLE], reps=1, failing=True)
    assert measured["cells"][1]["emissions"] == [1]


def test_an_interrupted_install_leaves_nothing_half_made(tmp_path):
    shelf = tmp_path / "cache" / "environments"
    with socket.create_server(("127.0.0.1", 0)) as silent_index:
        silent_index.settimeout(120)
        env = {
            **{name: value for name, value in os.environ.items() if "INDEX" not in name},
            "RESUMEBENCH_CACHE": str(shelf.parent),
            "UV_DEFAULT_INDEX": f"http://127.0.0.1:{silent_index.getsockname()[1]}/",
            "UV_NO_CONFIG": "1",
            "NO_PROXY": "127.0.0.1",
        }
        argv = [sys.executable, "-m", "resumebench", "run", "race", "--set=subject=dbos==2.27.0"]
        with subprocess.Popen(argv, cwd=tmp_path, env=env) as run:
            try:
                with silent_index.accept()[0]:
                    assert any(path.is_dir() for path in shelf.iterdir())
                    run.send_signal(signal.SIGINT)
                    assert run.wait(120) == 130
            finally:
                run.kill()
    assert not any(path.is_dir() for path in shelf.iterdir())


def test_a_catalogued_subject_needs_no_package(monkeypatch):
    monkeypatch.setitem(SUBJECTS, "packageless", Entry("on the standard library", "some.module"))
    assert program_named("packageless").environment.requirements == ()
