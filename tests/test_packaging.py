"""The package as a user gets it: built from the sdist, and installed away from the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).parent.parent


def test_a_wheel_built_from_the_sdist_runs_a_race(tmp_path):
    def run(*argv):
        # The checkout's compiled crates save a minute; the gate itself is compiled anew.
        env = {**os.environ, "CARGO_TARGET_DIR": str(ROOT / "core" / "target")}
        result = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    uv = find_uv_bin()
    run(uv, "build", "--python", sys.executable, "--out-dir", "dist", ROOT)
    [wheel] = (tmp_path / "dist").glob("*-abi3-*.whl")
    tops = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if "dist-info" not in top} == {"resumebench", "resumegate"}

    run(uv, "venv", "--python", sys.executable, "env")
    run(uv, "pip", "install", "--python", "env", wheel)
    small = ["--set=racers=2", "--set=jitter_ms=0", "--set=node_ms=600", "--set=reps=1"]
    summary = json.loads(run("env/bin/resumebench", "run", "race", *small, "--json"))
    assert [cell["emissions"] for cell in summary["cells"]] == [[2], [1]]
    assert len(list(tmp_path.glob("results/race-*/report.html"))) == 1
    assert "status" in run("env/bin/resumegate", "--help")
