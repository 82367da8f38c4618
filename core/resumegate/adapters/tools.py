"""What all adapters do with a tool's question and its call, whichever framework makes them."""

from __future__ import annotations

import difflib
import json
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from resumegate.adapters.attempts import Attempt
from resumegate.adapters.mcp import MCP_KEY as MCP_KEY
from resumegate.adapters.mcp import watch_mcp
from resumegate.approvals import asking, calling
from resumegate.approvals.decisions import READERS, Decision
from resumegate.approvals.halts import Halt
from resumegate.approvals.holds import Hold, Wanted, enclosing_hold
from resumegate.engine.calls.options import CallOptions, NoEffect, predicate_of
from resumegate.engine.errors import NotPermitted, Unsupported, upgrade_step
from resumegate.engine.fingerprints import key_of
from resumegate.engine.questions import expiry_ms

if TYPE_CHECKING:
    from resumegate import Approvals

# A result that is not plain JSON is stored under this key. So `resolve` takes a tool's own result.
WRAPPED = "resumegate:result"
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
    stored_as: str | None = None
    """The id that its record has, if not `stored_id(id, arguments)`."""
    proposal: str | None = None
    """Set if the model has only just proposed it. It is then no repeat of a call with its id."""
    over_mcp: bool = False
    """Whether the tool is an MCP server's."""
    parameters: Collection[str] = ()
    """The tool's, where the framework checks the arguments only beneath the guard."""


class MissingArgument(TypeError):
    """The model has left out an argument that the call's identity needs, so no call is made."""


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
        self._required = _names("tools", tools)
        self._named = self._required | self._idempotent | self._identity.keys()
        self.mentioned = frozenset(self._named | self._read_only)
        if both := sorted(self._named & self._read_only):
            raise ValueError(
                f"{both[0]!r} is in read_only, and also among the tools with an effect"
            )
        if lacking := sorted(self._across_runs - self._identity.keys()):
            raise ValueError(f"{lacking[0]!r} is in across_runs, which needs an identity for it")
        self._gate = approvals._gate

    def __deepcopy__(self, memo: object) -> GuardedTools:
        """Frameworks copy their agents and tools, and each copy is under the same gate."""
        return self

    def guards(self, name: str) -> bool:
        return name not in self._read_only

    def expect(self, present: Iterable[str]) -> None:
        """Raise for a misspelt name, whose tool would lack its options.

        An option may name a tool that appears later, so only a near miss counts there.
        """
        known = sorted(set(present))
        for name in sorted(self._named.difference(known)):
            is_required = name in self._required
            others = [each for each in known if is_required or each not in self.mentioned]
            close = difflib.get_close_matches(name, others, 1, 0.6 if is_required else 0.8)
            if is_required or (close and close[0] not in name):
                hint = f"Did you mean {close[0]!r}?" if close else f"It has {known}."
                raise ValueError(f"the agent has no tool {name!r} to guard. {hint}")

    def refuse(self, name: str, why: str) -> None:
        """Raise for a tool that cannot be guarded, unless it is named as having no effect."""
        if self.guards(name):
            raise Unsupported(
                f"resumegate cannot guard {name!r}: {why}. If it has no effect that could be "
                f"repeated, name it in read_only{upgrade_step('Read-only tools')}"
            )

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
        return str(self.block(self.aparked(question_id, call)))

    async def aparked(self, question_id: str, call: Call) -> str:
        return await self.aask(call.run_id, question_id, shown_of(call), [call])

    async def aask(
        self, run_id: str | None, question_id: str, shown: Any, calls: Sequence[Call]
    ) -> str:
        """Make known a question whose yes permits these calls, which may be none."""
        return await asking.note_parked(
            self._gate,
            self.framework,
            run_id,
            question_id,
            as_json(shown),
            [(call.name, as_json(call.arguments)) for call in calls if self.guards(call.name)],
            self._expiry_ms,
            calls[0].id if len(calls) == 1 else None,
        )

    def call(self, call: Call, make: Callable[[], Any]) -> Any:
        attempt, stored = self._attempt(call), REJECTED

        def once(key: str) -> Any:
            with attempt.under_way(key):
                self._identity_of(call)
                attempt.results.append(make())
            return self.stored(attempt.results[0])

        with _halting(attempt):
            wanted = self._wanted(call, attempt)
            stored = calling.once(self._gate, self._run_of(call), wanted, once)
        return self._result(call, attempt, stored)

    async def acall(self, call: Call, make: Callable[[], Awaitable[Any]]) -> Any:
        attempt, stored = self._attempt(call), REJECTED

        async def once(key: str) -> Any:
            with attempt.under_way(key):
                self._identity_of(call)
                attempt.results.append(await make())
            return self.stored(attempt.results[0])

        with _halting(attempt):
            wanted = self._wanted(call, attempt)
            stored = await calling.aonce(self._gate, self._run_of(call), wanted, once)
        return self._result(call, attempt, stored)

    async def use_permit(self, call: Call) -> bool:
        """Record the call as made, with no tool run. False if its question got a no."""
        attempt = self._attempt(call)
        with _halting(attempt):
            wanted = self._wanted(call, attempt)
            await calling.aonce(self._gate, self._run_of(call), wanted, lambda key: None)
            return True
        return False

    def is_idempotent(self, name: str) -> bool:
        return name in self._idempotent

    def hold(self) -> Hold | None:
        """That of the enclosing block."""
        return enclosing_hold(self._gate)

    def block(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Run one of the gate's coroutines from sync code."""
        return self._gate.store.block(work)

    def _attempt(self, call: Call) -> Attempt:
        def had_no_effect(error: Exception) -> bool:
            is_early = isinstance(error, MissingArgument) or self.is_signal(error)
            return is_early or self._no_effect(error)

        watch_mcp()
        idempotent = self.is_idempotent(call.name)
        return Attempt(had_no_effect, idempotent=idempotent, is_bare=call.over_mcp)

    def _identity_of(self, call: Call) -> Any:
        try:
            return identify(call.arguments) if (identify := self._identity.get(call.name)) else None
        except KeyError as error:
            lacking = (name for name in call.parameters if name not in call.arguments)
            if name := next((name for name in lacking if error.args == (name,)), None):
                raise MissingArgument(f"the argument {name!r} is missing") from None
            raise

    def _result(self, call: Call, attempt: Attempt, stored: Any) -> Any:
        if attempt.results:
            return attempt.results[0]
        try:
            return self.replayed(stored, call)
        except Exception as error:  # The model must not read that a call which was made has failed.
            raise Halt(error) from error

    def _run_of(self, call: Call) -> str | None:
        """An approved call is made only within its block."""
        return None if self.hold() or call.needs_approval else call.run_id

    def _wanted(self, call: Call, attempt: Attempt) -> Wanted:
        def no_effect(error: BaseException) -> bool:
            return error is attempt.harmless

        arguments, identity = as_json(call.arguments), None
        with suppress(MissingArgument):  # It is raised within the call, which uses up the yes.
            identity = self._identity_of(call)
        across_runs = identity is not None and call.name in self._across_runs
        idempotent = self.is_idempotent(call.name)
        options = CallOptions(idempotent, identity, arguments, no_effect, across_runs, exact=False)
        call_id = call.stored_as or stored_id(call.id, arguments)
        # No question has named a new proposal, even if one has named an earlier call with its id.
        asked_as = None if call.proposal else call.id
        return Wanted(
            call_id, call.name, options, call.needs_approval, asked_as, proposal=call.proposal
        )


@contextmanager
def _halting(attempt: Attempt) -> Iterator[None]:
    """After a no the run goes on, and the model reads that the call was rejected."""
    try:
        yield
    except Exception as error:
        if error is attempt.harmless:
            if not attempt.results:  # Otherwise the framework has made its own result of it.
                raise
        elif attempt.has_begun or not (isinstance(error, NotPermitted) and error.rejected):
            raise Halt(error) from error


def stored_id(call_id: str | None, arguments: Mapping[str, Any]) -> str:
    """With its arguments, since some models use an id again. Stored calls are found by this."""
    return f"{call_id}:{key_of(json.dumps(as_json(arguments), sort_keys=True))}"


def shown_of(call: Call) -> dict[str, Any]:
    """What `pending` and the log show of a question about this call."""
    return {"tool": call.name, "arguments": call.arguments}


def parsed(arguments: Any) -> dict[str, Any]:
    """A model's arguments as a dict, though they may be text, or no JSON at all."""
    if not isinstance(arguments, str):
        return dict(arguments or {})
    try:
        found = json.loads(arguments or "{}")
    except ValueError:
        found = None
    return found if isinstance(found, dict) else {"input": arguments}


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
