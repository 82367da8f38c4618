"""The Rust decision core. Its records cross as tuples; see src/python.rs."""

from collections.abc import Sequence
from typing import TypeAlias

# revision, token, phase, expires_ms, since, answered, cancelled_at
_Thread: TypeAlias = tuple[int, int, str, int, int, bool, int | None]
# waits_on (ticket, breakpoint, due_ms), opaque, replay_safe, was_replay_safe, open_intents,
# has_receipts, acted
_Task: TypeAlias = tuple[Sequence[tuple[int, bool, int | None]], bool, bool, bool, int, bool, bool]
# ticket, value, token
_Log: TypeAlias = Sequence[tuple[int, int, int]]
# now_ms, thread, head, tasks, log, open_calls, step_has_calls, blocked, other_code
_View: TypeAlias = tuple[int, _Thread, int | None, Sequence[_Task], _Log, int, bool, bool, bool]
# thread, accept (ticket, value), deliver, run
_Grant: TypeAlias = tuple[_Thread, list[tuple[int, int]], list[int], bool]
# state, idempotent
_Receipt: TypeAlias = tuple[str, bool]

def admit(
    view: _View, kind: str, detail: object, lease_ms: int, allow_bare: bool
) -> tuple[str, int | None, _Grant | None]: ...
def state(view: _View) -> tuple[str, list[int], list[bool]]: ...
def is_leased(thread: _Thread, now_ms: int) -> bool: ...
def unchanged(read: _Thread, current: _Thread) -> bool: ...
def renew(current: _Thread, token: int, now_ms: int, lease_ms: int) -> _Thread | None: ...
def release(current: _Thread, token: int, settled: bool, now_ms: int) -> _Thread | None: ...
def effect(stored: _Receipt | None, idempotent: bool, open: bool, unseen: bool) -> str: ...
def after_error(before: _Receipt | None, failure: str, idempotent: bool) -> str | None: ...
def prune(view: _View, older_than_ms: int) -> _Thread | None: ...
