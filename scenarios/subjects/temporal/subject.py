"""Temporal as a subject. Each run has a task queue of its own, which a worker polls only while it
is in a call on that run. So the process that an experiment kills is the one at work."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State
from resumebench.scenarios.subjects.plans import Effects, named_question, steps_of
from resumebench.scenarios.subjects.temporal.workflow import Input, Order, Task

_LEASES_OF_SILENCE = 3
_BEATS_PER_SILENCE = 6
_POLL_S = 0.02
_LONGEST_WAIT_S = 20
_IN_WORKFLOW = "questions are put by workflow code, never inside an activity"
_ABILITIES = Abilities(
    workflows=("two_questions", "parallel_questions"),
    documented={"repeats_step_in_flight": "the SDK's README, on heartbeating"},
    lacks={
        "fork": "a reset replaces the run, and does not branch it",
        "preamble": _IN_WORKFLOW,
        "two_in_one_step": _IN_WORKFLOW,
        "invalid_write": "it stores a history of events, and has no state with a schema",
        "order": "it stores a history of events, and has no state with a schema",
    },
)

T = TypeVar("T")


class Temporal:
    def __init__(self, setup: Setup, probe: Probe) -> None:
        self._steps = steps_of(setup, _ABILITIES.workflows)
        self._stages = [[step] for step in self._steps]
        if setup.options["workflow"] == "parallel_questions":
            self._stages = [["s1"], ["pay", "ship"], ["close"]]
        self._probe = probe
        self._silence_s = max(1, _LEASES_OF_SILENCE * setup.options["lease_s"])
        self._workers: dict[str, tuple[Any, asyncio.Task[None]]] = {}
        self._callers: Counter[str] = Counter()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        server, _, self._prefix = setup.address.partition("/")
        self._client = self._await(Client.connect(server, identity=setup.name))

    def abilities(self) -> Abilities:
        return _ABILITIES

    def start(self, run: str) -> State:
        with Effects(self._probe, run).operation("start_workflow"):
            self._await(self._begin(run))
        return self.recover(run)

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        task = Task(named_question(self._steps, question), answer, self._probe.node_ms(run))
        return self._await(self._serve(run, task))

    def recover(self, run: str) -> State:
        return self._await(self._serve(run))

    def inspect(self, run: str) -> State:
        return self._await(self._read(run))

    def _await(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _id(self, run: str) -> str:
        return f"{self._prefix}-{run}"

    async def _begin(self, run: str) -> None:
        with suppress(WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                Order.run,
                Input(run, self._stages, self._silence_s),
                id=self._id(run),
                task_queue=self._id(run),
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_timeout=timedelta(seconds=self._silence_s),
            )

    async def _serve(self, run: str, answer: Task | None = None) -> State:
        """Work on the run until it waits for nothing but answers."""
        node_s = answer.node_ms / 1000 if answer else 0
        until_s = time.monotonic() + _LONGEST_WAIT_S + self._silence_s + node_s
        refusal = None
        async with self._polling(run):
            try:
                if answer:
                    await self._update(run, answer)
            except Refusal as error:
                refusal = error  # a worker that left now could drop a task on its way to it
            while _at_work(state := await self._read(run)) and time.monotonic() < until_s:
                await asyncio.sleep(_POLL_S)
        if refusal:
            raise refusal
        return state

    async def _update(self, run: str, answer: Task) -> None:
        await asyncio.to_thread(self._probe.point, run, "before update")
        try:
            await self._client.get_workflow_handle(self._id(run)).execute_update("answer", answer)
        except WorkflowUpdateFailedError as refusal:
            raise Refusal(refusal.cause) from refusal
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:  # the run is over, or never began
                raise Refusal(error) from error
            raise
        await asyncio.to_thread(self._probe.point, run, "after update")

    async def _read(self, run: str) -> State:
        try:
            described = await self._client.get_workflow_handle(self._id(run)).describe()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return State("unknown")
            raise
        progress = await described.memo_value("progress", {})
        if described.status == WorkflowExecutionStatus.COMPLETED:
            return State("finished", **progress)
        return State("parked" if progress.get("questions") else "running", **progress)

    @asynccontextmanager
    async def _polling(self, run: str) -> AsyncIterator[None]:
        """A process may have one worker on a queue, so calls that overlap share it."""
        stopping = self._workers.get(run)
        if stopping and not self._callers[run]:
            await stopping[1]
        if not self._callers[run]:
            worker = self._worker(run)
            self._workers[run] = worker, asyncio.create_task(worker.run())
        self._callers[run] += 1
        try:
            yield
        finally:
            self._callers[run] -= 1
            if not self._callers[run]:
                del self._callers[run]
                ours = self._workers[run]
                await ours[0].shutdown()
                await ours[1]
                if self._workers.get(run) is ours:
                    del self._workers[run]

    def _worker(self, run: str) -> Any:
        beat = timedelta(seconds=self._silence_s / _BEATS_PER_SILENCE)

        @activity.defn(name="perform")  # type: ignore[untyped-decorator]
        async def perform(run: str, task: Task) -> None:
            step = Effects(self._probe, run).perform
            working = asyncio.create_task(
                asyncio.to_thread(step, task.step, task.answer, task.node_ms)
            )
            while not (await asyncio.wait([working], timeout=beat.total_seconds()))[0]:
                activity.heartbeat()
            await working

        return Worker(
            self._client,
            task_queue=self._id(run),
            workflows=[Order],
            activities=[perform],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_cached_workflows=0,  # or the next task would wait for this worker to come back
            max_heartbeat_throttle_interval=beat,
            graceful_shutdown_timeout=timedelta(hours=1),  # a step under way is never cancelled
        )


def _at_work(state: State) -> bool:
    return state.status == "running" or not set(state.answers) <= set(state.done)


def open(setup: Setup, probe: Probe) -> Temporal:
    return Temporal(setup, probe)
