"""Each recipe of docs/recipes.md as three functions, which is the outline that `init` writes.

With `WHOLE=1` in the environment, each gets every probe.
"""

import os
import re
from pathlib import Path

import pytest

import resumebench
from resumebench.orchestrator.programs.functions.outline import outline_of, render, script_for
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.run.init import init

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
RECIPES = dict(re.findall(r"<!-- (?:subject|workflow): (.+?) -->\n```python\n(.*?)```", PAGE, re.S))
SERVERS = ("mcp", "a2a")  # tests/protocols checks these over HTTP
# What each needs beside itself to reach the scripted model.
CLIENTS = dict.fromkeys(["pydantic-ai", "adk", "strands", "agno"], "openai==3.77.0") | {
    "agent-framework": "agent-framework-openai==1.18.2",
    "autogen": "autogen-ext[openai]==0.7.5",
}
FAILING = ["race: question 1", "kill: after pay"]
PASSING = [*FAILING, "client: input while running", "consent: no to all"]


def program(framework, gated):
    if framework == "langgraph":  # for a graph, `init` writes no outline
        return render(
            Path(__file__).with_name("rigs").joinpath("langgraph_server.txt").read_text(), gated
        )
    return outline_of(framework, gated)


@pytest.mark.parametrize("gated", [False, True], ids=["fails", "passes_with_the_gate"])
@pytest.mark.parametrize("framework", [name for name in RECIPES if name not in SERVERS])
def test_a_recipe(tmp_path, monkeypatch, framework, gated):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(source := program(framework, gated))
    [adapter] = re.findall(r"from resumegate\.adapters.*", RECIPES[framework])
    assert (adapter in source) == gated
    checked = resumebench.check(
        "app.py",
        effects=["app:pay"],
        env={"DATA": "{folder}"},
        model=(framework != "langgraph" and script_for(framework)) or None,
        out="run",
        subject=f"{framework} {CLIENTS.get(framework, '')}",
        probe="all" if os.environ.get("WHOLE") else PASSING if gated else FAILING,
    )
    assert checked.exit_status == (0 if gated else 1), checked
    assert gated or {"raced", "crashed"} & {finding["rule"] for finding in checked.findings}


def test_init_leads_from_an_import_to_a_check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("agent.py").write_text("import pydantic_ai")
    subject = f"pydantic-ai {CLIENTS['pydantic-ai']}"
    init(Options())
    init(Options(set={"subject": subject}))
    checked = resumebench.check(subject=subject, probe="race: question 1")
    assert [finding["rule"] for finding in checked.findings] == ["raced"]
