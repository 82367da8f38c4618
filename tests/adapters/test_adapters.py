"""Each adapter on its real framework, against the behaviours in rigs/of_*.py and in its own rig.

With `NEWEST=1` in the environment they run on each framework's newest release. A rig that
names some behaviours as QUICK gets the others only with `WHOLE=1`.
"""

import json
import os
from pathlib import Path

import pytest

from resumegate import Unsupported
from resumegate.adapters import require
from resumegate.adapters.tools import GuardedTools

RIGS = Path(__file__).with_name("rigs")
# What each needs beside itself to be a client of the suite's MCP server.
FOR_MCP = {
    "adk": "mcp==2.4.1 aiohttp",
    "agent-framework": "mcp==2.4.1 tenacity",
    "agno": "mcp==2.4.1 fastmcp==4.2.12",
    "claude-agent-sdk": "",
    "openai-agents": "",
    "pydantic-ai": "mcp==2.4.1 fastmcp-slim[client]==4.2.5",
    "strands": "",
}
NEWEST = {
    "adk": "google-adk[mcp]",
    "agent-framework": "mcp tenacity",
    "agno": "agno[mcp]",
    "pydantic-ai": "pydantic-ai-slim[mcp]",
}


@pytest.mark.parametrize("subject", FOR_MCP)
def test_the_adapter_has_every_behaviour(run_in, tmp_path, subject):
    packages = f"{subject} {FOR_MCP[subject]}"
    if os.environ.get("NEWEST"):
        packages = f"{subject}==latest {NEWEST.get(subject, '')}"
    done = run_in(packages, RIGS / "suite.py", subject)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads((tmp_path / "found.json").read_text())
    failed = [f"{case}:\n{why}" for case, why in found.items() if why]
    assert found and not failed, "\n".join(failed)


def test_a_real_release_without_the_hook_is_refused_at_import(run_in):
    done = run_in("pydantic-ai==1.0.0", "-c", "import resumegate.adapters.pydantic_ai")
    assert "Unsupported: resumegate cannot guard these tools: pydantic-ai-slim 1.0.0 lacks" in (
        done.stderr
    )


def test_a_hook_that_would_never_be_called_is_refused():
    with pytest.raises(Unsupported, match="absent is not installed"), require("absent", "1") as has:
        has(object, "wrap_tool")


@pytest.mark.parametrize(
    ("tools", "options", "said"),
    [
        ("refund", {}, "a list of names"),
        (["refund"], {"read_only": ["refund"]}, "'refund' is in read_only, and also"),
        (["refund"], {"idempotent": True}, "a list of names"),
        ([], {"across_runs": ["refund"]}, "needs an identity"),
        (["refund"], {"no_effect": ["CardDeclined"]}, "classes of errors"),
    ],
)
def test_bad_options_name_their_cause(tools, options, said):
    with pytest.raises((TypeError, ValueError), match=said):
        GuardedTools(None, tools, **options)
