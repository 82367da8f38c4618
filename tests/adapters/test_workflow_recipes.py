"""Each workflow adapter on its real framework, against rigs/workflows and its recipe in the manual.

A recipe is a Python block of docs/recipes.md under a line `<!-- workflow: NAME -->`.
With `NEWEST=1` in the environment they run on each framework's newest release.
"""

import json
import os
import re
from pathlib import Path

import pytest

from resumegate import Approvals
from resumegate.adapters.effects import Framework, decorator, permit

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
RECIPES = dict(re.findall(r"<!-- workflow: (.+?) -->\n```python\n(.*?)```", PAGE, re.DOTALL))
SUITE = Path(__file__).with_name("rigs") / "workflows/behaviours.py"
# What each needs beside itself to be a client of the suite's MCP server.
FOR_MCP = {
    "a2a": "mcp==2.4.1",
    "autogen": "autogen-ext==0.7.5 mcp==1.30.0",
    "crewai": "",
    "langgraph": "langchain-mcp-adapters==0.3.2",
    "llamaindex": "llama-index-tools-mcp==0.6.0",
    "mcp": "",
}
NEWEST = {
    "a2a": "mcp",
    "autogen": "autogen-ext mcp<2",
    "crewai": "mcp<2",
    "langgraph": "langchain-mcp-adapters",
    "llamaindex": "llama-index-tools-mcp",
    "mcp": "",
}


@pytest.mark.parametrize("subject", FOR_MCP)
def test_the_adapter_has_every_behaviour(run_in, tmp_path, subject):
    packages = f"{subject} {FOR_MCP[subject]}"
    if os.environ.get("NEWEST"):
        packages = f"{subject}==latest {NEWEST[subject]}"
    (tmp_path / "program.py").write_text(RECIPES[subject])
    # A guarded MCP server has neither steps nor a model, so it has the behaviours in its own form.
    suite = SUITE.with_name("of_mcp_server.py") if subject == "mcp" else SUITE
    done = run_in(packages, suite, subject)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads((tmp_path / "found.json").read_text())
    failed = [f"{case}:\n{why}" for case, why in found.items() if why]
    assert found and not failed, "\n".join(failed)


def test_a_real_release_without_the_hook_is_refused_at_import(run_in):
    done = run_in("llamaindex==1.3.0", "-c", "import resumegate.adapters.llamaindex")
    assert "Unsupported: resumegate cannot guard" in done.stderr and "1.3.0 lacks" in done.stderr


def test_a_misused_effect_names_the_cause(tmp_path):
    approvals, framework = Approvals(tmp_path / "approvals.db"), Framework(lambda: None)

    def pay(order):
        pytest.fail("it must not be entered")

    def stream():
        yield

    effect = decorator(approvals, framework)
    for said, misuse in {
        "as JSON": lambda: effect(pay)(object()),
        "in the brackets": lambda: decorator(pay, framework),
        "is a generator": lambda: effect(stream),
        "needs an identity": lambda: decorator(approvals, framework, across_runs=True),
        "a function under @effect": lambda: permit(pay, "A"),
        "cannot tell its run": lambda: effect(pay)("A"),
    }.items():
        with pytest.raises(Exception, match=said):
            misuse()
