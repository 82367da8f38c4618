"""What all adapters do with a call of a guarded tool, whichever framework makes it."""

from __future__ import annotations

import difflib
import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from resumegate.approvals.halts import Halt
from resumegate.engine.failures import is_lost_reply
from resumegate.engine.fingerprints import key_of

if TYPE_CHECKING:
    from resumegate import Approvals

# A result that is not plain JSON is stored under this key. So `resolve` takes a tool's own result.
WRAPPED = "resumegate:result"


@dataclass(frozen=True)
class Call:
    name: str
    id: str
    """The same in every worker that resumes the run, and no other call's."""
    arguments: Mapping[str, Any]
    """As the model gave them: a default or a hook may add a value that differs on each try."""

    @classmethod
    def proposed(cls, name: str, call_id: str | None, arguments: Mapping[str, Any]) -> Call:
        """For an id that the model chose, since some models use one again."""
        given = as_json(arguments)
        return cls(name, f"{call_id}:{key_of(json.dumps(given, sort_keys=True))}", given)


class _NoEffect(Exception):
    """Takes an error through `once`, which can tell harmless ones only by their class."""

    def __init__(self, error: Exception) -> None:
        super().__init__(type(error).__name__)
        self.error = error


class GuardedTools:
    """Puts calls of the named tools through `once`, on the run of the enclosing `answer` block.

    A refusal, and any error that may have followed an effect, leave as a `Halt`. An adapter
    overrides `stored`, `replayed` and `is_signal`.

    Args:
        tools: The names of the tools that have an effect.
        idempotent: Those of them that send `resumegate.current_call().key` to a receiver which
            drops repeats.
        identity: By tool: a function of its arguments. Calls with equal values, other than None,
            are one effect on their run.
        no_effect: The errors that mean that nothing happened. The framework treats those as it
            would without the gate.
    """

    def __init__(
        self,
        approvals: Approvals,
        tools: Collection[str],
        *,
        idempotent: Collection[str] = (),
        identity: Mapping[str, Callable[[Mapping[str, Any]], Any]] | None = None,
        no_effect: type[Exception] | Iterable[type[Exception]] = (),
    ) -> None:
        self.names = _names("tools", tools)
        self._approvals = approvals
        self._idempotent = _names("idempotent", idempotent)
        self._identity = dict(identity or {})
        self._no_effect = (no_effect,) if isinstance(no_effect, type) else tuple(no_effect)
        if not self.names:
            raise ValueError("name the tools that have an effect: there is nothing to guard")
        if strangers := sorted({*self._idempotent, *self._identity} - self.names):
            raise ValueError(f"{strangers[0]!r} has an option, but is not among the named tools")
        if not all(isinstance(e, type) and issubclass(e, Exception) for e in self._no_effect):
            raise TypeError("no_effect takes classes of errors, such as (CardDeclined,)")

    def expect(self, present: Iterable[str]) -> None:
        """Raise unless every named tool is present: a misspelt one would run unguarded."""
        known = sorted(present)
        for name in sorted(self.names.difference(known)):
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {known}."
            raise ValueError(f"the agent has no tool {name!r} to guard. {hint}")

    def stored(self, result: Any) -> Any:
        """A result as JSON."""
        return as_json(result)

    def replayed(self, stored: Any, call: Call) -> Any:
        """A result for the framework, from what `stored` or an operator's `resolve` gave."""
        return stored

    def is_signal(self, error: Exception) -> bool:
        """Whether it is the framework's way to ask a question, or to turn arguments down."""
        return False

    def call(self, call: Call, make: Callable[[], Any]) -> Any:
        made = []

        def once(key: str) -> Any:
            with self._sorting_errors():
                made.append(make())
            return self.stored(made[0])

        with _halting():
            stored = self._approvals.once(None, call.id, once, **self._terms(call))
            return made[0] if made else self.replayed(stored, call)

    async def acall(self, call: Call, make: Callable[[], Awaitable[Any]]) -> Any:
        made = []

        async def once(key: str) -> Any:
            with self._sorting_errors():
                made.append(await make())
            return self.stored(made[0])

        with _halting():
            stored = await self._approvals.aonce(None, call.id, once, **self._terms(call))
            return made[0] if made else self.replayed(stored, call)

    def _terms(self, call: Call) -> dict[str, Any]:
        identify = self._identity.get(call.name)
        return {
            "name": call.name,
            "idempotent": call.name in self._idempotent,
            "identity": identify(call.arguments) if identify else None,
            "details": as_json(call.arguments),
            "no_effect": (_NoEffect,),
        }

    @contextmanager
    def _sorting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # A framework may report a timeout as a request to try again.
            is_signal = self.is_signal(error) and not is_lost_reply(error)
            if is_signal or isinstance(error, self._no_effect):
                raise _NoEffect(error) from None
            raise


@contextmanager
def _halting() -> Iterator[None]:
    try:
        yield
    except _NoEffect as harmless:
        error = harmless.error
    except Exception as grave:
        raise Halt(grave) from grave
    else:
        return
    raise error


def as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str, skipkeys=True))


def is_plain(value: Any) -> bool:
    """Whether JSON gives it back as it is, with the same types."""
    if type(value) is dict:
        return all(type(k) is str and k != WRAPPED and is_plain(v) for k, v in value.items())
    if type(value) is list:
        return all(map(is_plain, value))
    if type(value) is float:
        return value - value == 0  # JSON has no infinity and no NaN.
    return value is None or type(value) in (str, int, bool)


def is_wrapped(stored: Any) -> bool:
    return isinstance(stored, dict) and WRAPPED in stored


def _names(option: str, given: Any) -> frozenset[str]:
    if isinstance(given, (str, bool)) or not all(isinstance(name, str) for name in given):
        raise TypeError(f'{option} takes a list of names, such as ["refund"]')
    return frozenset(given)
