import os
import subprocess
from pathlib import Path

import pytest

import resumebench
import resumegate
from resumebench.hosts.connection import connect
from resumebench.hosts.environments import interpreter
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.programs.table import program_named
from resumebench.scenarios.subjects.catalog import NO_TELEMETRY


@pytest.fixture
def run_in(tmp_path):
    """Runs Python in a subject's environment, with the gate and the rigs, in a scratch folder."""
    gate = tmp_path / "gate"
    gate.mkdir()
    for package in (resumegate, resumebench):  # A rig may borrow from its framework's subject.
        (gate / package.__name__).symlink_to(Path(package.__file__).parent)

    def run(subject, *arguments):
        spec = program_named(subject)
        with connect(LocalHost(), tmp_path) as connection:
            python = interpreter(connection, spec.environment).python
        own = {
            name: text and text.format(scratch=tmp_path) for name, text in spec.entry.env.items()
        }
        paths = os.pathsep.join([str(gate), str(Path(__file__).with_name("rigs"))])
        env = {**os.environ, **NO_TELEMETRY, **own, "PYTHONPATH": paths}
        env = {name: text for name, text in env.items() if text is not None}
        how = {"capture_output": True, "text": True, "timeout": 400}
        return subprocess.run([python, *arguments], cwd=tmp_path, env=env, **how)

    return run
