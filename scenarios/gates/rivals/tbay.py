"""tbay. Its default policy never repeats a call that has no result, which is its safest. It
documents no call by which an operator settles one."""

from collections.abc import Callable
from typing import Any

from tbay import TbayClient, TbayError, guarded

from resumebench.scenarios.gates.rivals.base import MAKE, Result, Rival, ledger_of
from resumebench.scenarios.subjects.interface import Setup


class Tbay(Rival):
    refusals = (TbayError,)

    def __init__(self, setup: Setup) -> None:
        client = TbayClient("sqlite:///" * (setup.backend == "sqlite") + ledger_of(setup))
        wait, lease_s = client.backend.wait_for_result, setup.options["lease_s"]

        def wait_briefly(execution_id: str, timeout: float, poll_interval: float) -> Any:
            """No setting shortens its wait for a dead caller's result, which outlasts a trial."""
            return wait(execution_id, min(timeout, lease_s), poll_interval)

        client.backend.wait_for_result = wait_briefly
        self._guarded = guarded(client, tool_name="step")(lambda key: MAKE.get()())

    def once(self, key: str, make: Callable[[], Result]) -> Result:
        MAKE.set(make)
        return dict(self._guarded(key))


open = Tbay
