"""Packages that do not run on the host's Python."""

import subprocess
import sys

import pytest

from resumebench.hosts.connection import connect
from resumebench.hosts.environments import Environment, NoFittingPython, interpreter
from resumebench.hosts.transports.local import LocalHost


def test_an_older_python_on_the_path_is_used_and_a_dead_shim_is_not(tmp_path, monkeypatch):
    shims, real = tmp_path / "shims", tmp_path / "real"
    for folder, body in (
        (shims, "exit 127"),
        (real, f'touch "$0.used"; exec {sys.executable} "$@"'),
    ):
        folder.mkdir()
        (folder / "python3.10").write_text(f"#!/bin/sh\nPATH=/bin:/usr/bin\n{body}\n")
        (folder / "python3.10").chmod(0o755)
    wanted = Environment(("six==1.16.0",), installed=True, last_minor=10)

    monkeypatch.setenv("PATH", str(shims))
    with connect(LocalHost(), tmp_path) as host, pytest.raises(NoFittingPython, match=r"3\.10 or"):
        interpreter(host, wanted)

    monkeypatch.setenv("PATH", f"{shims}:{real}")
    with connect(LocalHost(), tmp_path) as host:
        python = interpreter(host, wanted).python
    assert python != sys.executable and (real / "python3.10.used").exists()
    subprocess.run([python, "-c", "import six"], check=True)
