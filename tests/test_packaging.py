"""The two distributions as a user gets them: built from the sdist, and installed elsewhere."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
import tomllib
from nbclient import NotebookClient
from packaging.requirements import Requirement
from uv import find_uv_bin

import resumegate

ROOT = Path(__file__).parent.parent
UV = find_uv_bin()
NAMES = ("resumebench", "resumegate")


def run(*argv, cwd, **env):
    env = {**os.environ, **env}
    result = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    # The checkout's compiled crates save a minute; the gate itself is compiled anew.
    target = os.environ.get("CARGO_TARGET_DIR", ROOT / "core" / "target")
    build = [UV, "build", "--python", sys.executable, "--out-dir", dist]
    for source in (ROOT, ROOT / "core"):
        run(*build, source, cwd=dist, CARGO_TARGET_DIR=target)
    return {name: next(dist.glob(f"{name}-*-abi3-*.whl")) for name in NAMES}


def gate_in(folder):
    """The folder that the environment imports the gate from, and whether it has the command."""
    code = (
        "import importlib.machinery as m; find = m.PathFinder.find_spec\n"
        "gate = find('resumegate')\n"
        "if gate and gate.origin:\n"
        "    compiled = find('_core', gate.submodule_search_locations)\n"
        "    print(compiled.origin.partition('site-packages/')[2].rpartition('/')[0], end='')"
    )
    return run("env/bin/python", "-c", code, cwd=folder), (folder / "env/bin/resumegate").exists()


def test_the_versions_agree_and_neither_distribution_asks_for_the_other():
    for folder in (ROOT, ROOT / "core"):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        assert project["version"] == resumegate.__version__
        lists = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
        assert not {Requirement(text).name for texts in lists for text in texts} & set(NAMES)


def test_no_file_has_two_owners(wheels):
    bench, gate = ({n.split("/")[0] for n in zipfile.ZipFile(wheels[w]).namelist()} for w in NAMES)
    assert {top for top in bench if "dist-info" not in top} == {"resumebench", "zz-resumebench.pth"}
    assert {top for top in gate if "dist-info" not in top} == {"resumegate"}


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_they_are_installed_and_removed_in_any_order(wheels, installer, tmp_path):
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    if installer == "pip":
        run(UV, "pip", "install", "--compile-bytecode", "--python", "env", "pip", cwd=tmp_path)
        install = ["env/bin/pip", "install", "--no-deps", "--no-index", "--no-compile"]
        remove = ["env/bin/pip", "uninstall", "--yes"]
    else:
        install = [UV, "pip", "install", "--python", "env", "--no-deps"]
        remove = [UV, "pip", "uninstall", "--python", "env"]
    bench, gate = NAMES
    installed = set()
    # Each is added to the other, and each is taken from the other.
    for name in (bench, gate, bench, bench, gate, bench):
        run(*([*remove, name] if name in installed else [*install, wheels[name]]), cwd=tmp_path)
        installed ^= {name}
        carried = "resumebench/_carried/resumegate" if installed else ""
        assert gate_in(tmp_path) == ((gate, True) if gate in installed else (carried, False))


def test_a_sync_without_the_development_group_leaves_the_gate_whole(wheels, tmp_path):
    # With their metadata given, uv fetches none of what they depend on.
    (tmp_path / "pyproject.toml").write_text(f"""
        project = {{ name = "shop", version = "1", dependencies = ["resumegate"] }}
        dependency-groups = {{ dev = ["resumebench"] }}
        [tool.uv]
        dependency-metadata = [{{ name = "resumebench" }}, {{ name = "resumegate" }}]
        no-index = true
        find-links = ["{wheels["resumegate"].parent}"]
    """)
    for options in ([], ["--no-dev"]):
        sync = [UV, "sync", "--python", sys.executable, *options]
        run(*sync, cwd=tmp_path, UV_PROJECT_ENVIRONMENT="env")
        assert (tmp_path / "env/bin/resumebench").exists() == (not options)
        assert gate_in(tmp_path) == ("resumegate", True)


def test_the_gate_alone_needs_no_framework_and_says_what_gated_needs(wheels, tmp_path):
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(UV, "pip", "install", "--python", "env", wheels["resumegate"], cwd=tmp_path)
    assert "CREATE TABLE" in run("env/bin/resumegate", "ddl", "sqlite", cwd=tmp_path)
    code = "import resumegate as g\ntry: g.gated\nexcept g.Unsupported as error: print(error)"
    assert "pip install 'langgraph>=" in run("env/bin/python", "-c", code, cwd=tmp_path)


@pytest.fixture(scope="module")
def unpinned(wheels, tmp_path_factory):
    """The programs of an environment that has the wheel, and the newest of all that it needs."""
    folder = tmp_path_factory.mktemp("unpinned")
    run(UV, "venv", "--python", sys.executable, "env", cwd=folder)
    run(UV, "pip", "install", "--python", "env", wheels["resumebench"], cwd=folder)
    return folder / "env" / "bin"


def test_resumebench_alone_runs_a_race(unpinned, tmp_path):
    small = ["--set=racers=2", "--set=jitter_ms=0", "--set=node_ms=600", "--set=reps=1"]
    summary = json.loads(
        run(unpinned / "resumebench", "run", "race", *small, "--json", cwd=tmp_path)
    )
    assert [cell["emissions"] for cell in summary["cells"]] == [[2], [1]]
    [folder] = tmp_path.glob("results/race-*")
    assert (folder / "report.html").exists()
    [versions] = json.loads((folder / "manifest.json").read_text())["packages"].values()
    assert versions["resumegate"] == resumegate.__version__
    assert "status" in run(unpinned / "python", "-m", "resumegate", "--help", cwd=tmp_path)


def test_an_unpinned_install_reproduces_a_claim_of_the_paper(unpinned, tmp_path):
    paper = run(unpinned / "resumebench", "paper", "--quick", "--only=kill", "--json", cwd=tmp_path)
    assert "reproduced" in {claim["result"] for claim in json.loads(paper)["claims"]}


def test_an_unpinned_install_makes_a_row_of_the_scoreboard(unpinned, tmp_path):
    run(unpinned / "resumebench", "scoreboard", "pydantic-graph", "--out=board", cwd=tmp_path)
    assert (
        "| pydantic-graph 1.107.1 | without | no |"
        in (tmp_path / "board/scoreboard.md").read_text()
    )


@pytest.mark.parametrize("langgraph", ["langgraph", "langgraph==1.2.9"])
def test_an_unpinned_install_checks_a_project_with_its_own_environment(
    unpinned, tmp_path, langgraph
):
    shutil.copytree(ROOT / "examples/refund_agent", tmp_path, dirs_exist_ok=True)
    run(UV, "venv", "--python", sys.executable, ".venv", cwd=tmp_path)
    run(UV, "pip", "install", "--python", ".venv", langgraph, cwd=tmp_path)
    argv = [unpinned / "resumebench", "check", "--set=probe=race", "--json"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "raced" in {finding["rule"] for finding in json.loads(done.stdout)["findings"]}
    (tmp_path / "pyproject.toml").write_text("")
    init = ["init", '--input={"messages": "Refund A-1041."}', "--effect=payments:notify_reviewer"]
    assert "[tool.resumebench]" in run(unpinned / "resumebench", *init, cwd=tmp_path)


def test_the_notebook_goes_from_a_gate_to_a_figure(unpinned, tmp_path, monkeypatch):
    run(
        UV, "pip", "install", "--python", unpinned / "python", "ipykernel", "nbformat", cwd=tmp_path
    )
    run(
        unpinned / "python",
        "-m",
        "ipykernel",
        "install",
        "--name=wheel",
        "--prefix=.",
        cwd=tmp_path,
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "share/jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    shown = []

    class Client(NotebookClient):
        def process_message(self, msg, cell, cell_index):
            shown.append(msg["content"].get("data", {}).get("text/html", ""))
            return super().process_message(msg, cell, cell_index)

    notebook = nbformat.read(ROOT / "examples/gate_to_figure.ipynb", 4)
    installed = f"import resumebench; assert {str(unpinned.parent)!r} in resumebench.__file__"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(installed))
    Client(
        notebook, kernel_name="wheel", timeout=300, resources={"metadata": {"path": tmp_path}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    assert any("<progress value=" in html and "of 18 trials" in html for html in shown)
    figure = outputs[-1].data["application/vnd.plotly.v1+json"]
    paid = {trace["name"]: trace["y"] for trace in figure["data"]}
    assert paid["first_wins.py"] == paid["resumegate"] == [1, 1]
    assert min(paid["no gate"]) > 1
