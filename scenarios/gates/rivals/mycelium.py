"""mycelium-runtime. Its safest use declares the call irreversible, and marks where its effect
begins. By default a call is of no class, and one that failed or lost its lease is made again."""

from collections.abc import Callable
from contextlib import nullcontext

from mycelium import (
    ActionLedger,
    LedgerError,
    LedgerPendingError,
    PostgresLedgerStorage,
    SqliteLedgerStorage,
    ledger_sync,
    side_effect,
)
from mycelium.transition import SideEffectClass, ToolTransitionBinding

from resumebench.scenarios.gates.rivals.base import (
    MAKE,
    SETTLED,
    Result,
    Rival,
    key_of,
    ledger_of,
    names_among,
)
from resumebench.scenarios.subjects.interface import Setup

_OPERATOR = {"by": "the operator", "reason": "as the receiver's ledger shows"}


class Mycelium(Rival):
    refusals = (LedgerError, LedgerPendingError)

    def __init__(self, setup: Setup, binding: ToolTransitionBinding | None) -> None:
        opener = SqliteLedgerStorage if setup.backend == "sqlite" else PostgresLedgerStorage
        storage = opener(ledger_of(setup))
        self._ledger = ActionLedger(storage=storage)
        self._ledger.list_transitions()  # makes its table before racers do

        def step(key: str) -> Result:
            with side_effect() if binding else nullcontext():
                return MAKE.get()()

        lease_s = setup.options["lease_s"]
        self._guarded = ledger_sync(storage, transition_binding=binding, lease_ttl=lease_s)(step)

    def once(self, key: str, make: Callable[[], Result]) -> Result:
        MAKE.set(make)
        return dict(self._guarded(key, request_id=key))


class Irreversible(Mycelium):
    """Only such a call waits for an operator."""

    def doubts(self, run: str) -> list[str]:
        calls = self._ledger.list_transitions(stuck=True)
        return names_among([c.request_id for c in calls if not c.operator_resolution], run)

    def settle(self, run: str, name: str, fired: bool) -> None:
        word = (
            {"verified": "completed", "result": SETTLED} if fired else {"verified": "not_executed"}
        )
        self._ledger.release(key_of(run, name), **word, **_OPERATOR)


def open(setup: Setup) -> Mycelium:
    if setup.gate == "mycelium-default":
        return Mycelium(setup, None)
    binding = ToolTransitionBinding.for_tool(
        agent_id="subject", policy_version="1", side_effect_class=SideEffectClass.IRREVERSIBLE
    )
    return Irreversible(setup, binding)
