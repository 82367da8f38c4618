"""The workflows, in Temporal. An answer is an update, whose validator lets only the first in."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from resumebench.scenarios.subjects.plans import BEHIND_QUESTION

_LONGEST_STEP = timedelta(hours=1)  # a dead worker is found out by its heartbeats, not by this
_RETRIES = RetryPolicy(initial_interval=timedelta(milliseconds=100))


@dataclass
class Input:
    run: str
    stages: list[list[str]]  # the steps of one stage run in parallel
    silence_s: float  # after which a worker is given up


@dataclass
class Task:
    step: str
    answer: Any = None
    node_ms: float = 0


@workflow.defn(name="order")
class Order:
    """Shows its progress in its memo, which can be read while no worker runs."""

    def __init__(self) -> None:
        self._open: list[str] = []
        self._accepted: dict[str, Task] = {}
        self._done: list[str] = []

    @workflow.run  # type: ignore[untyped-decorator]
    async def run(self, order: Input) -> None:
        for stage in order.stages:
            self._open = [step for step in stage if step in BEHIND_QUESTION]
            self._show()
            await asyncio.gather(*(self._perform(order, step) for step in stage))

    @workflow.update  # type: ignore[untyped-decorator]
    def answer(self, task: Task) -> None:
        self._open.remove(task.step)
        self._accepted[task.step] = task
        self._show()

    @answer.validator  # type: ignore[untyped-decorator]
    def is_open(self, task: Task) -> None:
        if task.step not in self._open:
            raise ApplicationError(f'"{task.step}" is not an open question')

    async def _perform(self, order: Input, step: str) -> None:
        if step in BEHIND_QUESTION:
            await workflow.wait_condition(lambda: step in self._accepted)
        await workflow.execute_activity(
            "perform",
            args=[order.run, self._accepted.get(step, Task(step))],
            start_to_close_timeout=_LONGEST_STEP,
            heartbeat_timeout=timedelta(seconds=order.silence_s),
            retry_policy=_RETRIES,
        )
        self._done.append(step)
        self._show()

    def _show(self) -> None:
        answers = {step: task.answer for step, task in self._accepted.items()}
        progress = {"questions": self._open, "answers": answers, "done": self._done}
        workflow.upsert_memo({"progress": progress})
