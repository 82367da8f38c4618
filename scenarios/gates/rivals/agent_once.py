"""agent-once. By default it never repeats a call that has no result, which is its safest."""

from collections.abc import Callable

from once import EffectError, Once

from resumebench.scenarios.gates.rivals.base import (
    SETTLED,
    Result,
    Rival,
    key_of,
    ledger_of,
    names_among,
)
from resumebench.scenarios.subjects.interface import Setup


class AgentOnce(Rival):
    refusals = (EffectError,)

    def __init__(self, setup: Setup) -> None:
        self._once = Once(ledger_of(setup))

    def once(self, key: str, make: Callable[[], Result]) -> Result:
        return dict(self._once.execute(make, key=key, tool_name="step"))

    def doubts(self, run: str) -> list[str]:
        calls = self._once.records(status=["pending", "failed", "unknown"])
        return names_among([call.key for call in calls], run)

    def settle(self, run: str, name: str, fired: bool) -> None:
        self._once.reset(key := key_of(run, name))
        if fired:
            self.once(key, lambda: SETTLED)


open = AgentOnce
