"""What the user says about a `once` call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

NoEffect = type[BaseException] | Sequence[type[BaseException]] | Callable[[Any], object] | None
Predicate = Callable[[BaseException], bool]


def predicate_of(no_effect: NoEffect) -> Predicate:
    """Whether an error means that nothing happened. A predicate that raises has not said so."""
    if callable(no_effect) and not isinstance(no_effect, type):
        says = no_effect
    else:
        classes = (no_effect,) if isinstance(no_effect, type) else tuple(no_effect or ())
        if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
            raise TypeError(
                "no_effect takes classes of errors, as in no_effect=(CardDeclined,), or a "
                "function of the error"
            )

        def says(error: Any) -> object:
            return isinstance(error, classes)

    def holds(error: BaseException) -> bool:
        try:
            return isinstance(error, Exception) and says(error) is True
        except Exception:
            return False

    return holds


@dataclass(frozen=True)
class CallOptions:
    idempotent: bool = False
    identity: Any = None
    details: Any = None
    no_effect: Predicate = lambda _: False
    across_runs: bool = False
    lasting: bool = True
    """False for an identity that an adapter has made, which only stands for the call's place."""
    exact: bool = True
    """Whether the result goes to the user's code, and so must keep its types."""

    def __post_init__(self) -> None:
        if self.across_runs and self.identity is None:
            raise ValueError("across_runs needs an identity, by which other runs know the call")
