"""Which gate a worker gets, and what a host gets whose machine ours was not built for."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from resumebench.hosts import bundle
from resumebench.hosts.connection import connect
from resumebench.hosts.gate_wheels import fit_gate
from resumebench.hosts.remote.install.gate_fit import MODULE
from resumebench.hosts.transports.local import LocalHost

GATE = bundle.gate_folder()
FITTING = (GATE / MODULE).read_bytes()
FOREIGN = FITTING[:18] + b"\x02\x00" + FITTING[20:]  # the machine type in an ELF header

_WHICH_GATE = """
import importlib.util
from resumebench.hosts.remote.install.gate_fit import gate_version

def main():
    gate = importlib.util.find_spec("resumegate")
    if not gate.submodule_search_locations:
        import resumegate
    print(gate_version(), gate.origin)
"""


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("RESUMEBENCH_WHEELS", str(tmp_path))
    with connect(LocalHost(), tmp_path) as connection:
        Path(connection.home, "gate/resumegate", MODULE).write_bytes(FOREIGN)
        Path(connection.home, "code/which_gate.py").write_text(_WHICH_GATE)
        yield connection


def write_wheel(folder, host, version, module, edit=b""):
    name = f"resumegate-{version}-cp310-abi3-linux_{host.facts['architecture']}.whl"
    with zipfile.ZipFile(folder / name, "w") as archive:
        for path in GATE.rglob("*.py"):
            archive.writestr(f"resumegate/{path.relative_to(GATE)}", path.read_bytes() + edit)
        archive.writestr(f"resumegate/{MODULE}", module)
    return folder / name


def which_gate(host, environment=""):
    python, *rest = bundle.module_command(sys.executable, host.home, "which_gate")
    env = {**os.environ, "PYTHONPATH": str(environment)}
    result = subprocess.run([python, "-S", *rest], env=env, capture_output=True, text=True)
    return result.stdout + result.stderr


def test_the_module_comes_from_the_wheel_that_loads(host, tmp_path):
    write_wheel(tmp_path, host, 1, FOREIGN)
    write_wheel(tmp_path, host, 2, FITTING)
    fit_gate(host)
    assert Path(host.home, "gate/resumegate", MODULE).read_bytes() == FITTING
    assert f"{host.home}/gate/resumegate/__init__.py" in which_gate(host)


def test_without_such_a_wheel_the_import_says_why_and_what_to_do(host, tmp_path):
    foreign = write_wheel(tmp_path, host, 1, FOREIGN)
    stale = write_wheel(tmp_path, host, 2, FITTING, edit=b"# edited")
    broken = write_wheel(tmp_path, host, 3, FITTING)
    broken.write_bytes(b"half a download")
    fit_gate(host)
    said = which_gate(host)
    assert "(it was built for another architecture)" in said and "`make dist`" in said
    assert f"{foreign.name} does not load" in said
    assert f"{stale.name} was built from other code" in said
    assert f"{broken.name} cannot be read" in said


def test_an_environment_keeps_its_own_gate_and_its_version_is_noted(host, tmp_path):
    (own := tmp_path / "installed/resumegate").mkdir(parents=True)
    (own / "__init__.py").write_text('__version__ = "0.0.7"')
    assert which_gate(host, own.parent) == f"0.0.7 {own}/__init__.py\n"
