"""docker-compose.yml, run as a user would."""

import json
import os
import secrets
import shutil
import subprocess

import pytest
from host_fixtures import ROOT


@pytest.fixture
def compose(docker_engine, tmp_path):
    if subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0:
        program = ["docker", "compose"]
    elif shutil.which("docker-compose"):
        program = ["docker-compose"]
    else:
        pytest.skip("needs Docker Compose")
    program += ["--project-name", f"resumebench-test-{secrets.token_hex(4)}"]
    env = {**os.environ, "RESUMEBENCH_RESULTS": str(tmp_path)}

    def run(*arguments):
        options = {"cwd": ROOT, "env": env, "capture_output": True, "text": True, "timeout": 500}
        return subprocess.run([*program, *arguments], **options)

    yield run
    run("down", "--volumes", "--rmi", "local")


def test_one_command_runs_the_experiment_and_leaves_the_report(compose, tmp_path):
    done = compose("up", "--build", "--exit-code-from", "orchestrator")
    assert done.returncode == 0, done.stdout + done.stderr

    (folder,) = tmp_path.iterdir()
    cells = json.loads((folder / "summary.json").read_text())["cells"]
    assert {cell["gate"]: (cell["emissions"], cell["overlapped_trials"]) for cell in cells} == {
        "none": ([2] * 10, 10),
        "resumegate": ([1] * 10, 10),
    }
    assert "on one kernel" in (folder / "report.html").read_text()
    assert "ports:" not in compose("config").stdout
