"""Finds the gates that the user's program makes, and gives them the check's short lease."""

import contextlib
import functools
import sys
from typing import Any

from resumebench.scenarios.check.functions import writes
from resumebench.scenarios.check.project import count_as_libraries

_approvals: list[Any] = []
_settings: list[Any] = []  # of every gate, `gated` graphs included
_told: dict[str, Any] = {}


def watch() -> None:
    with contextlib.suppress(ImportError):  # a program that needs it says so as it is imported
        import resumegate
        from resumegate import Approvals
        from resumegate.engine.settings import Settings

        count_as_libraries(resumegate.__path__)
        make, settle = Approvals.__init__, Settings.__post_init__

        @functools.wraps(make)
        def made(self: Any, *args: Any, **kwargs: Any) -> None:
            make(self, *args, **kwargs)
            _approvals[:] = [*(a for a in _approvals if _place(a) != _place(self)), self]

        def settled(self: Any) -> None:
            settle(self)
            self.lease_s = min(self.lease_s, _told.get("lease_s", self.lease_s))
            if _told.get("points") and not self.around_store:
                self.around_store = writes.around_the_gates
            _settings[:] = [self]

        setattr(Approvals, "__init__", made)  # noqa: B010
        setattr(Settings, "__post_init__", settled)  # noqa: B010


def tell(lease_s: float, points: bool) -> None:
    _told.update(lease_s=lease_s, points=points)


def is_used() -> bool:
    return bool(_settings)


def has_approvals() -> bool:
    return bool(_approvals)


def has_a_doubt(run: str) -> bool:
    """A `status` that reads only the framework's store cannot know that the run rightly waits."""
    for approvals in list(_approvals):
        with contextlib.suppress(Exception):  # the program has closed it, or a fault has its store
            if approvals.status(run).state == "in_doubt":
                return True
    return False


def has_refused(error: BaseException) -> bool:
    return isinstance(error, getattr(sys.modules.get("resumegate"), "Refused", ()))


def _place(approvals: Any) -> Any:
    return approvals._gate.address
