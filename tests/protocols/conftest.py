from pathlib import Path

import pytest

from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize
from resumebench.hosts.connection import connect
from resumebench.hosts.environments import interpreter
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.plan.check import scenario_of
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.run.runner import Settings, Watcher, record


@pytest.fixture
def python_of(tmp_path):
    def python_of(environment):
        with connect(LocalHost(), tmp_path) as connection:
            return Path(interpreter(connection, environment).python)

    return python_of


@pytest.fixture
def check(tmp_path):
    """Gives the ids of the findings by probe, and the summary."""

    def check(file, probes):
        scenario = scenario_of(Options(target=str(file), set={"probe": probes}))
        folder, failures = record(scenario, Settings(tmp_path / "out"), Watcher())
        assert not failures
        summary = summarize(read_run(folder))
        assert not summary.doubts() and summary.verdict != "inconclusive"
        found = {
            str(cell.probe): {finding.id.rpartition(": ")[2] for finding in findings}
            for cell in summary.cells
            if (findings := summary.findings_in(cell))
        }
        return found, summary

    return check
