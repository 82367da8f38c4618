"""The real ag-ui-langgraph gives the results of docs/service-servers.md."""

import json
import os
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ENVIRONMENT = HERE.parents[1] / ".venv/ag-ui"


@pytest.mark.skipif(not (ENVIRONMENT / ".ready").exists(), reason="needs `make .venv/ag-ui/.ready`")
def test_a_repeated_answer_pays_twice_or_settles_the_next_question(cli, postgres, tmp_path):
    # Away from this project, whose own .venv has a uvicorn that would come first.
    folder = shutil.copytree(HERE, tmp_path / "server")
    probes = ["race: question 1", "duplicate: late", "kill: after POST /deposit"]
    env = {**os.environ, "PATH": f"{ENVIRONMENT / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    done = cli(
        "check", folder / "ag_ui.toml", "--set", f"probe={json.dumps(probes)}", "--json", env=env
    )
    assert done.returncode == 1, done.stderr
    findings = json.loads(done.stdout)["findings"]
    assert {found["probe"]: found["rule"] for found in findings} == dict(
        zip(probes, ["raced", "misanswered", "crashed"], strict=True)
    )
