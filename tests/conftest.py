import subprocess
import sys
from pathlib import Path

import pytest
from host_fixtures import *  # noqa: F403
from hypothesis import HealthCheck, settings

from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize
from resumebench.hosts.backends.postgres_server import find_binaries
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.run.runner import Settings, Watcher, record

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres():
    if find_binaries() is None:
        pytest.skip("needs PostgreSQL's initdb")


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request):
    if request.param == "postgres":
        request.getfixturevalue("postgres")
    return request.param


@pytest.fixture
def cli(tmp_path):
    """Runs the command as a user would, in a scratch folder."""

    def run(*args, timeout=300, **options):
        argv = [sys.executable, "-m", "resumebench", *map(str, args)]
        options.setdefault("cwd", tmp_path)
        return subprocess.run(argv, capture_output=True, text=True, timeout=timeout, **options)

    return run


@pytest.fixture(scope="session")
def measure(tmp_path_factory):
    """Runs a scenario, given as keywords, in this process and without a report.
    Returns the summary's JSON, with the Summary under "typed", and the "run" and its "folder"."""

    def run(settings=None, failing=False, **keys):
        out = tmp_path_factory.mktemp("run")
        scenario = parse_scenario(keys, "test", "test")
        _, failures = record(scenario, Settings(out, **(settings or {})), Watcher())
        assert bool(failures) == failing, failures
        summary = summarize(read_run(out))
        more = {"typed": summary, "run": summary.run, "folder": out, "failures": failures}
        return summary.as_json() | more

    return run


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The path of a known-answer subject with the given flaw."""
    source = Path(__file__).with_name("toy_subject.py").read_text()
    folder = tmp_path_factory.mktemp("toys")

    def write(flaw):
        path = folder / f"{flaw}.py"
        path.write_text(source.replace('FLAW = "none"', f"FLAW = {flaw!r}"))
        return str(path)

    return write
