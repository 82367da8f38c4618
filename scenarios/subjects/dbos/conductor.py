"""Stands in for DBOS Conductor, which has one living executor recover all the workflows of a dead
one, and forgets the dead one once that is confirmed. The recovery itself is DBOS's own."""

import contextvars
import time
from typing import Any

from dbos import DBOS

from resumebench.scenarios.subjects.interface import RECOVERY_BEGUN, Probe

_LOOK_S = 0.02
_LOOKS = 1000

_asking: contextvars.ContextVar[str] = contextvars.ContextVar("the run that is waited for")


class Conductor:
    """An executor claims its own id for as long as it lives, so a free id is a dead executor's."""

    def __init__(self, launched: Any, executor: str, probe: Probe) -> None:
        self._executor, self._probe = executor, probe
        probe.claim(executor)
        list_pending = launched._sys_db.get_pending_workflows

        def with_a_point(*args: Any, **kwargs: Any) -> Any:
            pending = list_pending(*args, **kwargs)
            probe.point(_asking.get(""), RECOVERY_BEGUN)
            return pending

        launched._sys_db.get_pending_workflows = with_a_point

    def recover_if_dead(self, executor: str, run: str) -> None:
        """Returns once any recovery of it is over, whoever began that."""
        if executor == self._executor:
            return
        for _ in range(_LOOKS):
            if self._probe.claim(turn := f"the turn to ask after {executor}"):
                try:
                    if self._probe.claim(executor):
                        # The workflows outlive this call, and so must not inherit its context.
                        contextvars.Context().run(self._recover, executor, run)
                finally:
                    self._probe.let_go(turn)
                return
            time.sleep(_LOOK_S)

    def _recover(self, executor: str, run: str) -> None:
        _asking.set(run)
        confirmed = False
        try:
            # What DBOS calls for Conductor, and for the recovery endpoint of its admin server.
            DBOS._recover_pending_workflows([executor])
            confirmed = True
        finally:
            self._probe.let_go(executor, for_good=confirmed)
