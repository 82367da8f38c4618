"""What all adapters do with a tool's question and its call, whichever framework makes them."""

from __future__ import annotations

import difflib
import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from resumegate.approvals import asking, calling
from resumegate.approvals.decisions import READERS, Decision
from resumegate.approvals.halts import Halt
from resumegate.approvals.holds import Wanted, enclosing_hold
from resumegate.engine.calls.options import CallOptions, NoEffect, predicate_of
from resumegate.engine.errors import NotPermitted
from resumegate.engine.fingerprints import key_of
from resumegate.engine.questions import expiry_ms

if TYPE_CHECKING:
    from resumegate import Approvals

# A result that is not plain JSON is stored under this key. So `resolve` takes a tool's own result.
WRAPPED = "resumegate:result"
MCP_KEY = "resumegate/idempotency-key"
"""Where in the `_meta` of an MCP request the call's key travels."""
REJECTED = "This call was rejected, and was not made."


@dataclass(frozen=True)
class Call:
    name: str
    id: str | None
    """The framework's, which is the same in every worker that resumes the run."""
    arguments: Mapping[str, Any]
    """As the model gave them: a default or a hook may add a value that differs on each try."""
    needs_approval: bool = False
    """Whether the framework has asked about it, or would have."""
    run_id: str | None = None
    """The framework's name for the run, which stands for the application's outside a block."""


class GuardedTools:
    """Guards every tool of an agent: its questions are made known, and its calls go through `once`.

    A refusal, and any error that may have followed an effect, leave as a `Halt`. An adapter sets
    `framework`, and overrides `read`, `stored`, `replayed` and `is_signal`.

    Args:
        tools: Names that the agent must have. All tools are guarded, named here or not.
        read_only: The tools that have no effect. They are left alone.
        idempotent: The tools that send `resumegate.current_call().key` to a receiver which drops
            repeats.
        identity: By tool: a function of its arguments. Calls with equal values, other than None,
            are one effect on their run.
        across_runs: The tools whose identity holds on all runs of the application.
        no_effect: The classes of the errors that mean that nothing happened, or a function that
            says so of an error. The framework treats those as it would without the gate.
        expires_s: How long a question takes answers.
    """

    framework: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "framework" in vars(cls):
            READERS[cls.framework] = cls.read

    def __init__(
        self,
        approvals: Approvals,
        tools: Collection[str] = (),
        *,
        read_only: Collection[str] = (),
        idempotent: Collection[str] = (),
        identity: Mapping[str, Callable[[Mapping[str, Any]], Any]] | None = None,
        across_runs: Collection[str] = (),
        no_effect: NoEffect = None,
        expires_s: float | None = None,
    ) -> None:
        self._read_only = _names("read_only", read_only)
        self._idempotent = _names("idempotent", idempotent)
        self._identity = dict(identity or {})
        self._across_runs = _names("across_runs", across_runs)
        self._no_effect = predicate_of(no_effect)
        self._expiry_ms = expiry_ms(expires_s)
        self._named = _names("tools", tools) | self._idempotent | self._identity.keys()
        if both := sorted(self._named & self._read_only):
            raise ValueError(
                f"{both[0]!r} is in read_only, and also among the tools with an effect"
            )
        if lacking := sorted(self._across_runs - self._identity.keys()):
            raise ValueError(f"{lacking[0]!r} is in across_runs, which needs an identity for it")
        self._gate = approvals._gate

    def guards(self, name: str) -> bool:
        return name not in self._read_only

    def expect(self, present: Iterable[str]) -> None:
        """Raise unless every named tool is present: a misspelt one would lack its options."""
        known = sorted(present)
        for name in sorted(self._named.difference(known)):
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {known}."
            raise ValueError(f"the agent has no tool {name!r} to guard. {hint}")

    @staticmethod
    def read(answer: Any) -> Decision:
        """What an answer in the framework's own form means. True and False need no reading."""
        return None

    def stored(self, result: Any) -> Any:
        """A result as JSON."""
        return as_json(result)

    def replayed(self, stored: Any, call: Call) -> Any:
        """A result for the framework, from what `stored` or an operator's `resolve` gave."""
        return stored

    def is_signal(self, error: Exception) -> bool:
        """Whether it is the framework's way to ask a question, or came before the tool's code."""
        return False

    def parked(self, question_id: str, call: Call) -> str:
        """The framework is about to wait for a person's word on this call. Returns the ticket."""
        return self._gate.store.block(self.aparked(question_id, call))

    async def aparked(self, question_id: str, call: Call) -> str:
        arguments = as_json(call.arguments)
        return await asking.note_parked(
            self._gate,
            self.framework,
            call.run_id,
            question_id,
            {"tool": call.name, "arguments": arguments},
            (call.name, arguments) if self.guards(call.name) else (),
            self._expiry_ms,
            call.id,
        )

    def call(self, call: Call, make: Callable[[], Any]) -> Any:
        made, harmless = [], list[BaseException]()

        def once(key: str) -> Any:
            made.append(make())
            return self.stored(made[0])

        stored = REJECTED
        with _halting(harmless):
            wanted = self._wanted(call, made, harmless)
            stored = calling.once(self._gate, self._run_of(call), wanted, once)
        return made[0] if made else self.replayed(stored, call)

    async def acall(self, call: Call, make: Callable[[], Awaitable[Any]]) -> Any:
        made, harmless = [], list[BaseException]()

        async def once(key: str) -> Any:
            made.append(await make())
            return self.stored(made[0])

        stored: Any = REJECTED
        with _halting(harmless):
            wanted = self._wanted(call, made, harmless)
            stored = await calling.aonce(self._gate, self._run_of(call), wanted, once)
        return made[0] if made else self.replayed(stored, call)

    def _run_of(self, call: Call) -> str | None:
        """An approved call is made only within its block."""
        return None if enclosing_hold(self._gate) or call.needs_approval else call.run_id

    def _wanted(self, call: Call, made: list[Any], harmless: list[BaseException]) -> Wanted:
        def no_effect(error: Any) -> bool:
            if not made and isinstance(error, Exception):
                harmless.extend([error] * (self.is_signal(error) or self._no_effect(error)))
            return error in harmless

        arguments, identify = as_json(call.arguments), self._identity.get(call.name)
        identity = identify(call.arguments) if identify else None
        across_runs = identity is not None and call.name in self._across_runs
        idempotent = call.name in self._idempotent
        options = CallOptions(idempotent, identity, arguments, no_effect, across_runs, exact=False)
        # With its arguments, since some models use an id again.
        call_id = f"{call.id}:{key_of(json.dumps(arguments, sort_keys=True))}"
        return Wanted(call_id, call.name, options, call.needs_approval, call.id)


@contextmanager
def _halting(harmless: Collection[BaseException]) -> Iterator[None]:
    """After a no the run goes on, and the model reads that the call was rejected."""
    try:
        yield
    except Exception as error:
        if error in harmless:
            raise
        if not (isinstance(error, NotPermitted) and error.rejected):
            raise Halt(error) from error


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
