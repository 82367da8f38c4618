"""Opens a worker's subject behind the gate of its cell."""

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from resumebench.scenarios.subjects.interface import Effect, Probe, State

_OWN_MODULE = "resumebench_gate"


class BrokenGate(Exception):
    """The gate's file is not written as a gate is."""


def open_subject(module: ModuleType, setup: Any, probe: Probe) -> Any:
    """A module that wraps a subject calls this in its turn, so that it times the gate too."""
    if getattr(module, "WRAPS_SUBJECT", False) or not setup.gate_source:
        return module.open(setup, probe)
    gate = _open_gate(_changed(setup, options=setup.options | setup.gate_keys, probe=probe))
    if hasattr(gate, "call"):
        probe = _GatedProbe(probe, gate)
    told = _changed(setup, hooks=gate) if setup.gate_hook else _changed(setup, gate="none")
    subject = module.open(told, probe)
    if hasattr(gate, "answer"):
        subject = _Answered(subject, gate, probe)
    if hasattr(gate, "doubts"):
        subject = _Operated(subject, gate)
    return subject if setup.gate_hook else _Unexcused(subject)


def _changed(setup: Any, **changes: Any) -> Any:
    return SimpleNamespace(**vars(setup) | changes)


def _open_gate(setup: Any) -> Any:
    if not hasattr(module := _load(setup.gate_source), "open"):
        raise BrokenGate(f"{setup.gate} has no function open(setup)")
    gate, needed = module.open(setup), [setup.gate_hook] if setup.gate_hook else ["answer", "call"]
    if not any(hasattr(gate, name) for name in needed):
        lack = "() or ".join(needed)
        raise BrokenGate(f"open() of {setup.gate} returned {gate!r:.60}, which has no {lack}()")
    if hasattr(gate, "doubts") != hasattr(gate, "settle"):
        raise BrokenGate(f"{setup.gate} needs both doubts() and settle(), or neither")
    answer, call = getattr(gate, "answer", None), getattr(gate, "call", None)
    if inspect.isgeneratorfunction(answer):
        raise BrokenGate(f"answer() of {setup.gate} needs the decorator @contextmanager")
    if inspect.isgeneratorfunction(call and inspect.unwrap(call)):
        raise BrokenGate(f"call() of {setup.gate} must call effect(), and not yield")
    if any(map(_is_async, filter(None, (answer, call)))):
        raise BrokenGate(f"answer() and call() of {setup.gate} cannot be async")
    return gate


def _is_async(method: Any) -> bool:
    plain = inspect.unwrap(method)
    return inspect.iscoroutinefunction(plain) or inspect.isasyncgenfunction(plain)


def _load(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return importlib.import_module(f"{__package__}.{source}")
    sys.path.append(str(Path(source).parent))  # for the modules beside it
    spec = importlib.util.spec_from_file_location(_OWN_MODULE, source)
    assert spec and spec.loader
    module = sys.modules[_OWN_MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Forwarding:
    """Has every member of the object that it wraps. A worker lists them with `dir`."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *dir(self._inner)]


class _GatedProbe(Forwarding):
    def __init__(self, probe: Probe, gate: Any) -> None:
        super().__init__(probe)
        self._gate = gate

    def emit(self, run: str, step: str, answer: Any = None, **how: Any) -> None:
        name = " ".join(filter(None, (step, how.get("item"), how.get("branch"))))
        fire = functools.partial(self._inner.emit, run, step, answer, **how)
        self._gate.call(run, step, Effect(name, answer, fire))


class _Unexcused(Forwarding):
    """What a framework documents excuses no gate."""

    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        if hasattr(subject, "abilities"):
            self.abilities = lambda: replace(subject.abilities(), documented={})


class _Operated(Forwarding):
    def __init__(self, subject: Any, gate: Any) -> None:
        super().__init__(subject)
        self._gate = gate

    def inspect(self, run: str) -> State:
        state: State = self._inner.inspect(run)
        in_doubt = state.status != "finished" and self._gate.doubts(run)
        return replace(state, status="in_doubt", questions=()) if in_doubt else state

    def release(self, run: str, fired: Sequence[str]) -> State:
        for name in self._gate.doubts(run):
            self._gate.settle(run, name, name in map(str.strip, fired))
        return self.inspect(run)


class _Answered(Forwarding):
    def __init__(self, subject: Any, gate: Any, probe: Probe) -> None:
        super().__init__(subject)
        self._gate, self._probe = gate, probe

    def resume(self, run: str, question: str | None, answer: Any, **how: Any) -> Any:
        state: Any = None
        with self._gate.answer(run, question, answer):
            self._probe.point(run, "gate entered")
            state = self._inner.resume(run, question, answer, **how)
            self._probe.point(run, "leaving gate")
        return state or self._inner.inspect(run)  # the gate may have swallowed an error
