"""The workflows as lists of steps, and what a step does in whichever framework runs it."""

import importlib
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from resumebench.scenarios.subjects.interface import (
    APPROVED_STEP,
    STEPS_BEFORE_QUESTION,
    Probe,
    Setup,
    Unsupported,
)
from resumebench.scenarios.subjects.options import require_supported

# Each of these waits for a question, whose id is the step's name.
BEHIND_QUESTION = (APPROVED_STEP, "ship")
SPOILED_NOTES = ("ok", None)
# Of the gate's transactions. Reads change nothing, and the others come at no fixed place in a run.
NOT_POINTS = frozenset({"read", "setup", "heartbeat", "refusal"})

_STEPS = {
    **{name: (*steps, APPROVED_STEP) for name, steps in STEPS_BEFORE_QUESTION.items()},
    "preamble": ("s1", "pay"),
    "order": ("s1", "pay"),
    "two_questions": ("s1", "pay", "ship"),
    "two_approvals": ("s1", "pay", "ship"),
    "parallel_questions": ("s1", "pay", "ship", "close"),
    "invalid_write": ("s1", "spoil"),
}


def importing(*modules: str) -> Callable[[], None]:
    """A subject's `preload`, for the gate and for what its framework imports on first use."""

    def preload() -> None:
        for module in modules:
            with suppress(Exception):  # it fails later, if it is used
                importlib.import_module(module)

    return preload


def steps_of(
    setup: Setup,
    extra_workflows: Collection[str],
    gates: Collection[str] = (),
    heeded: Collection[str] = (),
) -> tuple[str, ...]:
    """Raises Unsupported unless the subject can run the cell as it is labelled."""
    workflows = {*STEPS_BEFORE_QUESTION, *extra_workflows}
    require_supported(setup, workflows, ("question", "schema", *heeded), gates)
    steps = _STEPS[setup.options["workflow"]]
    if setup.options.get("question", True):
        return steps
    return tuple(step for step in steps if step not in BEHIND_QUESTION)


def named_question(steps: Sequence[str], question: str | None) -> str:
    """For frameworks in which the sender routes an answer. Were the subject to look up the open
    question for it, a misrouted answer would be the subject's doing and not the framework's."""
    asked = [step for step in steps if step in BEHIND_QUESTION]
    if question is None and len(asked) != 1:
        raise Unsupported("with several questions, an answer has to name its own")
    return question or asked[0]


@dataclass(frozen=True)
class Effects:
    """The probe, for one branch of one run."""

    probe: Probe
    run: str
    branch: str = ""

    def perform(
        self, step: str, answer: Any = None, node_ms: float | None = None, key: str | None = None
    ) -> None:
        """`node_ms` is for a step that runs in another worker than the one given the answer, and
        `key` for one whose idempotency key comes from the gate."""
        if step in BEHIND_QUESTION:
            self.probe.point(self.run, "answer accepted")
            if node_ms is None:
                self.probe.work(self.run)
            elif node_ms:
                time.sleep(node_ms / 1000)
        key = key or "/".join(filter(None, (self.run, self.branch, step)))
        self.probe.emit(self.run, step, answer, branch=self.branch, key=key)

    @contextmanager
    def operation(self, name: str) -> Iterator[None]:
        """Pass a point on each side of a store operation."""
        self.probe.point(self.run, f"before {name}")
        yield
        self.probe.point(self.run, f"after {name}")
