"""The examples on the real SDKs: a stock server fails, and the same one behind the gate passes."""

import shutil
from pathlib import Path

import pytest

import resumegate
from resumebench.analysis.probes import AFTER_A_DECLINE, OTHER_ARGUMENTS
from resumebench.hosts.environments import Environment
from resumebench.scenarios.service.description import LIBRARIES, PACKAGES

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
NEEDS = {
    "mcp": (*PACKAGES, *LIBRARIES["mcp"]),  # the client's own environment has all that it takes
    "a2a": ("a2a-sdk[http-server,sqlite]==1.4.1", "uvicorn==0.58.0"),
}
RACE, KILL, DECLINED = "race: question 1", "kill: after POST /refunds", str(AFTER_A_DECLINE)
PROBES = {"mcp": [RACE, DECLINED, str(OTHER_ARGUMENTS)], "a2a": [RACE, KILL, DECLINED]}
FOUND = {"mcp": {RACE: {"raced"}, DECLINED: {"unapproved (declined)"}}, "a2a": {RACE: {"raced"}}}


@pytest.fixture(params=PROBES)
def protocol(request):
    return request.param


@pytest.fixture
def example(protocol, python_of, tmp_path):
    ignored = shutil.ignore_patterns(".venv")
    folder = shutil.copytree(EXAMPLES / f"refund_{protocol}", tmp_path / "server", ignore=ignored)
    (folder / ".venv").symlink_to(python_of(Environment(NEEDS[protocol])).parents[1])
    shutil.copytree(Path(resumegate.__file__).parent, folder / "resumegate")
    return folder


def test_the_stock_server_fails(protocol, example, check):
    found, _ = check(example / "service.toml", [one for one in PROBES[protocol] if one != KILL])
    assert found == FOUND[protocol]


def test_the_guarded_server_passes(protocol, example, check):
    found, summary = check(example / "guarded.toml", PROBES[protocol])
    assert (found, summary.verdict) == ({}, "passed")
