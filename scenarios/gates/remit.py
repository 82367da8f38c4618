"""The paper's gate, which wraps a LangGraph saver."""

from typing import Any

from remit import RemitConsumeConflict
from remit.langgraph_shim import wrap

from resumebench.scenarios.subjects.interface import Setup


class Remit:
    refusals = (RemitConsumeConflict,)

    def __init__(self, setup: Setup) -> None:
        self._claims = setup.gate == "remit"

    def saver(self, saver_class: type, connection: Any) -> Any:
        return wrap(saver_class, connection, cross_process_gate=self._claims)

    def validate(self, saver: Any, schema: Any) -> None:
        """Sets what wrap(validator=...) sets, since remit knows no schema of itself."""
        if self._claims:
            saver._remit_validator = lambda checkpoint: schema.model_validate(
                {"run": "", **checkpoint["channel_values"]}
            )


def open(setup: Setup) -> Remit:
    return Remit(setup)
