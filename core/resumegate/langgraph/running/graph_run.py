"""One graph's loop within a run: its steps as the gate records them, and where it may go on."""

from __future__ import annotations

import asyncio
import weakref
from typing import TYPE_CHECKING, Any

from langgraph.channels import EphemeralValue
from langgraph.errors import GraphInterrupt

from resumegate.engine.errors import Busy, OtherGraph, Unsupported
from resumegate.langgraph.internals import (
    ATTEMPT,
    CONFIG_KEY_REPLAY_STATE,
    CONFIG_KEY_RESUMING,
    prepare_next_tasks,
)
from resumegate.langgraph.replay_safe import is_agent, options_in
from resumegate.langgraph.running.attempt import Attempt
from resumegate.langgraph.running.task_entry import TaskEntry, is_handler
from resumegate.langgraph.stored.adoption import stops_at
from resumegate.langgraph.stored.progress import Planned, Step
from resumegate.langgraph.stored.tickets import pause_ticket

if TYPE_CHECKING:
    from resumegate.langgraph.running.run import Run


class GraphRun:
    def __init__(self, run: Run, loop: Any) -> None:
        configurable = loop.config["configurable"]
        self.run = run
        self.loop: Any = weakref.proxy(loop)
        self.ns: str = configurable.get("checkpoint_ns") or ""
        self.parent: Attempt | None = configurable.get(ATTEMPT)
        if loop.is_nested and self.parent is None:
            raise Unsupported("a graph was entered from a task that the gate did not let in")
        parent, last = self.parent, self.ns.rpartition("|")[2]
        self.holder = parent and parent.holder
        self.call_number = last if last.isdigit() else ""
        self.keeps_checkpoints = bool(loop.checkpointer)
        self.is_stable = self.keeps_checkpoints and (parent is None or parent.stable)
        self.tools = options_in(loop.specs) or (parent.tools if parent else None)
        answering = self.holder or parent
        self._path = [attempt.name for attempt in answering.lineage()] if answering else []
        self.returned: dict[str, list[tuple[str, Any]]] = {}
        """The writes of each `@task` of this step that has returned."""
        self._place = self.ns, parent and parent.task_id
        self._step: Step | None = None
        self._by_id: dict[str, Planned] = {}
        self.offset = 0
        self._is_stale = False
        self._own_code: tuple[Any, Any] | None = None

    def is_safe(self, name: str) -> bool:
        if self.parent and (self.parent.safe or self.holder):
            return self.parent.safe
        return self.run.gate.replay_safe.covers([*self._path, name], self.loop.specs)

    def is_guarded(self) -> bool:
        """Whether its effects are all recorded, under keys that hold when it runs again."""
        has_own = options_in(self.loop.specs) is not None
        return self.is_stable and (
            has_own or (self.tools is not None and is_agent(self.loop.nodes))
        )

    def is_vouched_for(self, name: str) -> bool:
        """Whether the middleware, and not the user, calls this node replay-safe."""
        covers = self.run.gate.replay_safe.covers
        return self.is_guarded() and not covers([*self._path, name], {})

    async def take_turn(self) -> None:
        """Wait for this subgraph to end, if an earlier attempt of its task left it running."""
        parent, run = self.parent, self.run
        assert parent
        if not await run.turns.take(self._place, self, run.gate.settings.wait_s):
            raise Busy(f"an earlier attempt at {parent.name!r} is still running its subgraph")
        if parent.outcome in ("raised", "cancelled"):
            raise parent.left_behind()

    def end_turn(self) -> None:
        self.run.turns.leave(self._place, self)

    def enter(self) -> None:
        """Before the loop loads its checkpoint: say whether it goes on from there."""
        loop, parent, journal = self.loop, self.parent, self.run.journal
        step = journal.steps.get(self.ns) if self.keeps_checkpoints else None
        configurable = loop.config["configurable"]
        if parent and self.keeps_checkpoints:
            self._claim_namespace(parent)
        if parent is None:
            step = None if self.run.admission.request.kind in ("start", "fork") else step
        elif step and step.owner in (parent.task_id, *parent.earlier):
            configurable |= {CONFIG_KEY_RESUMING: True, CONFIG_KEY_REPLAY_STATE: None}
            step.holder = self.holder.task_id if self.holder else ""  # An edit gives it a new id.
        else:
            step = None
            if configurable.get(CONFIG_KEY_RESUMING) and not journal.steps[""].inferred:
                # What it has stored is from another task. LangGraph would take that for ours.
                configurable[CONFIG_KEY_RESUMING] = False
        # 1.2.9 takes every subgraph for a replay, and would run its finished tasks again.
        addressed = loop.checkpoint_config["configurable"].get("checkpoint_id")
        if configurable.get(CONFIG_KEY_RESUMING) and not addressed:
            loop.is_replaying = False
        if step:
            self._adopt(step)
            self._restore_triggers(step)

    def _claim_namespace(self, parent: Attempt) -> None:
        entered_by = self.run.journal.entered_by
        other = entered_by.setdefault(self.ns, parent)
        if other.task_id != parent.task_id and other.outcome in (None, "parked"):
            raise Unsupported(
                f"two tasks have entered {self.ns!r} together. A subgraph compiled with "
                "checkpointer=True has one state, so each would overwrite the other's"
            )
        entered_by[self.ns] = parent

    def _adopt(self, step: Step) -> None:
        self._step, self._by_id = step, {task.id: task for task in step.tasks}
        self.offset = step.offset

    def _restore_triggers(self, step: Step) -> None:
        """A task's id is made from its triggers, and its answers and calls hang on its id."""
        loop = self.loop
        changed = {
            task.name: loop.nodes[task.name].copy({"triggers": task.triggers})
            for task in step.tasks
            if task.triggers and task.name in loop.nodes
            if sorted(task.triggers) != sorted(loop.nodes[task.name].triggers)
        }
        if not changed:
            return
        self._own_code = loop.nodes, loop.trigger_to_nodes
        loop.nodes, loop.trigger_to_nodes = {**loop.nodes, **changed}, dict(loop.trigger_to_nodes)
        for name, node in changed.items():
            for trigger in node.triggers:
                loop.trigger_to_nodes[trigger] = [*loop.trigger_to_nodes.get(trigger, ()), name]
                loop.specs = {trigger: EphemeralValue(object), **loop.specs}

    def announce(self, source: str) -> None:
        """The loop is about to store a checkpoint. The step that follows is stored with it."""
        loop, self.returned = self.loop, {}
        if source == "input" and self.parent:
            self.offset = loop.step + 1
        due = prepare_next_tasks(
            loop.checkpoint,
            [],
            loop.nodes,
            loop.channels,
            loop.managed,
            loop.config,
            loop.step + 1,
            loop.stop,
            for_execution=False,
            trigger_to_nodes=loop.trigger_to_nodes,
            updated_channels=loop.updated_channels,
        ).values()
        paused = source != "fork" and stops_at(loop.interrupt_before or (), due)
        if source == "loop" and loop.interrupt_after and (due or self.parent):
            paused |= stops_at(loop.interrupt_after, loop.tasks.values())
        self._adopt(self._new_step(due, paused))
        self.run.announced[loop.checkpoint["id"]] = self._step

    def _new_step(self, tasks: Any, paused: bool = False) -> Step:
        return Step(
            self.loop.checkpoint["id"],
            [Planned.of(task, self.loop.nodes, self.is_safe(task.name)) for task in tasks],
            paused,
            self._path,
            self.parent.task_id if self.parent else "",
            self.holder.task_id if self.holder else "",
            offset=self.offset,
        )

    def hold_at_breakpoint(self) -> None:
        """LangGraph passes a breakpoint on any resume, even one for another branch, or a retry."""
        journal, ticket = self.run.journal, pause_ticket(self.ns, self.loop.checkpoint["id"])
        step = self._current_step()
        if not journal.is_closed(ticket) and (ticket in journal.earlier or (step and step.paused)):
            self.loop.status = "interrupt_before"
            raise GraphInterrupt

    def _current_step(self) -> Step | None:
        step = self._step
        return step if step and step.checkpoint_id == self.loop.checkpoint["id"] else None

    def guard_tasks(self) -> None:
        """The loop has worked out its tasks. None that is stored may be missing."""
        loop, step = self.loop, self._current_step()
        if self._own_code:
            (loop.nodes, loop.trigger_to_nodes), self._own_code = self._own_code, None
        if loop.status == "out_of_steps":
            return
        for planned in step.tasks if step else ():
            if planned.id not in loop.tasks:
                raise OtherGraph(
                    f"thread {self.run.thread_id!r}: this code would skip the node "
                    f"{planned.name!r}, where the run is. Use the code that started it, or cancel"
                )
        if step is None and self.keeps_checkpoints and loop.tasks:
            self._adopt(self._new_step(t for t in loop.tasks.values() if not is_handler(t)))
            self._is_stale = True
        elif step and step.paused and loop.status != "draining":
            foreseen = not self.run.journal.is_closed(pause_ticket(self.ns, step.checkpoint_id))
            step.paused, self._is_stale = not foreseen, foreseen
        for task in loop.tasks.values():
            if is_handler(task) and not task.writes:
                # LangGraph makes a handler's task anew, and overlooks its stored output.
                loop._reapply_writes_to_succeeded_nodes({task.id: task})
            self.guard(task)

    def guard(self, task: Any, caller: str | None = None) -> Any:
        if task is not None and not task.writes and not isinstance(task.proc, TaskEntry):
            object.__setattr__(task, "proc", TaskEntry(self, task, caller))
        return task

    def task_at(self, handler_path: tuple[Any, ...]) -> str:
        """The id of the task whose error this handler takes."""
        at = handler_path[:-2]
        return next(str(t.id) for t in list(self.loop.tasks.values()) if t.path[:3] == at)

    async def stored(self) -> None:
        """Wait for the step's checkpoint. LangGraph does not, after its input."""
        pending = vars(self.loop).get("_put_checkpoint_fut")
        if isinstance(pending, asyncio.Future) and not pending.done():
            await asyncio.wait([pending])

    def planned(self, task: Any) -> Planned:
        planned = self._by_id.get(task.id) or Planned.of(task, self.loop.nodes, False)
        if is_handler(task):
            failed = self._by_id.get(self.task_at(task.path))
            planned.seat, planned.earlier = task.name, failed.earlier_handlers if failed else []
        return planned

    async def let_in(self, task: Planned, safe: bool, replaces: str | None) -> None:
        """Have the stored step say that this task may be running, and as what."""
        step = self._step
        assert step
        failed = self._by_id.get(replaces or "")
        stored = failed.handler if failed else self._by_id.get(task.id)
        if stored and (stored.id, stored.safe) == (task.id, safe) and not self._is_stale:
            return

        def amend() -> None:
            task.safe = safe
            if failed:
                failed.handler = task
            elif not stored:
                step.tasks.append(self._by_id.setdefault(task.id, task))

        await self.run.amend(self.ns, step, amend)
        self._is_stale = False

    def leave(self) -> None:
        """Note the breakpoint that the loop has stopped at, if any."""
        loop, journal = self.loop, self.run.journal
        journal.pauses.pop(self.ns, None)
        stopped = getattr(loop, "status", "") in ("interrupt_before", "interrupt_after")
        if stopped and self.keeps_checkpoints:
            step = self._current_step() or self._new_step(getattr(loop, "tasks", {}).values())
            if step.tasks or self.parent:
                pause = step.pause(self.ns, journal.now_ms())
                journal.pauses[self.ns] = journal.earlier.get(pause.ticket, pause)
                if not step.paused and step is self._step:
                    self.run.unforeseen_pauses[self.ns] = step
