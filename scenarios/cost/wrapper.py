"""A worker's subject, behind its gate, with more calls added."""

import importlib

from resumebench.scenarios.gates.opening import Forwarding, open_subject
from resumebench.scenarios.subjects.interface import Probe, Setup, Subject


class Wrapper(Forwarding):
    def __init__(self, setup: Setup, probe: Probe) -> None:
        module = importlib.import_module(setup.options["subject_module"])
        self._subject: Subject = open_subject(module, setup, probe)
        super().__init__(self._subject)
