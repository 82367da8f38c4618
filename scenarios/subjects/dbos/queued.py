"""DBOS with each run sent through a queue, from which it is recovered in another way."""

from resumebench.scenarios.subjects.dbos.subject import Dbos
from resumebench.scenarios.subjects.interface import Probe, Setup


def open(setup: Setup, probe: Probe) -> Dbos:
    return Dbos(setup, probe, queued=True)
