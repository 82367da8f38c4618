"""A worker's subject with more calls added. The subject's own pass through."""

import importlib
from typing import Any

from resumebench.scenarios.subjects.interface import Probe, Setup, Subject


class Wrapper:
    def __init__(self, setup: Setup, probe: Probe) -> None:
        module = importlib.import_module(setup.options["subject_module"])
        self._subject: Subject = module.open(setup, probe)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._subject, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *dir(self._subject)]
