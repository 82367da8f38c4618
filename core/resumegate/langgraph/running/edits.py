"""The step that follows `update_state`. Its tasks are new to LangGraph, but not to the gate."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple

from resumegate.engine.errors import WrongState
from resumegate.engine.fingerprints import key_of
from resumegate.langgraph.internals import TASKS, Graph, next_tasks, recast_checkpoint_ns
from resumegate.langgraph.stored.progress import Planned, Step

if TYPE_CHECKING:
    from resumegate.langgraph.running.attempt import Attempt
    from resumegate.langgraph.running.run import Run


def edited_step(
    run: Run, graph: Graph, ns: str, checkpoint: Checkpoint, metadata: CheckpointMetadata
) -> Step:
    """It waits at a breakpoint, so that no timer sets an edited run going."""
    request, frontier = run.admission.request, run.admission.reading.frontier
    before = frontier.steps.get(ns) or Step("", [])
    config: Any = {"configurable": {"thread_id": run.thread_id, "checkpoint_ns": ns}}
    saved = CheckpointTuple(config, checkpoint, metadata, None, [])
    covers = run.gate.replay_safe.covers
    tasks = [
        Planned.of(task, graph.nodes, covers([*before.path, task.name], graph.channels))
        for task in next_tasks(graph, saved, run.gate.store.saver.get_next_version)
    ]
    if request.pinned in (None, before.checkpoint_id):
        head = frontier.heads.get(ns)
        old_sends, new_sends = _sends(head.checkpoint) if head else {}, _sends(checkpoint)
        # A node that the edit acts as has had its turn, so its next task is another.
        for name in {task.name for task in tasks} - request.acting_as:
            old = [(task, old_sends.get(task.seat)) for task in before.tasks if task.name == name]
            new = [(task, new_sends.get(task.seat)) for task in tasks if task.name == name]
            if not _pair(old, new) and frontier.receipts:
                raise WrongState(
                    f"thread {run.thread_id!r}: this edit changes several Sends to {name!r}, and "
                    "the gate could not tell which of them made its calls. Let them end first",
                    run.admission.reading.status(),
                )
    step = replace(before, checkpoint_id=checkpoint["id"], tasks=tasks, paused=bool(tasks))
    run.journal.pauses.pop(ns, None)
    if tasks:
        run.journal.pauses[ns] = step.pause(ns, run.journal.now_ms())
    return step


def _sends(checkpoint: Checkpoint) -> dict[str, Any]:
    sends = checkpoint["channel_values"].get(TASKS) or ()
    return {f"{send.node}[{at}]": send.arg for at, send in enumerate(sends)}


def _pair(old: list[tuple[Planned, Any]], new: list[tuple[Planned, Any]]) -> bool:
    """Tasks with equal input are the same, and so is a lone pair. False if others are left."""
    unpaired = []
    for task, given in new:
        at = next((at for at, (_, had) in enumerate(old) if (had == given) is True), None)
        if at is None:
            unpaired.append(task)
        else:
            _inherit(task, old.pop(at)[0])
    if len(old) == len(unpaired) == 1:
        _inherit(unpaired.pop(), old[0][0])
    return not (old and unpaired)


def _inherit(task: Planned, before: Planned) -> None:
    task.earlier = [before.id, *before.earlier]
    handlers = [before.handler.id] if before.handler else []
    task.earlier_handlers = [*handlers, *before.earlier_handlers]


class Inherited(NamedTuple):
    key: str | None = None
    """The key that the call was given before an edit, if it was reached then."""
    may_repeat: bool = False
    """It was made in another step of a subgraph, which may be another turn of a loop."""


async def inherited(attempt: Attempt, name: str, number: int, own: str) -> Inherited:
    line = attempt.lineage()
    # A subgraph whose namespace has no task id goes on where it was, and inherits nothing.
    restarts = (
        at
        for at, each in enumerate(line)
        if each.earlier and each.task_id in line[min(at + 1, len(line) - 1)].ns
    )
    depth = next(restarts, None)
    if depth is None:
        return Inherited()
    run, earlier = attempt.run, {id_ for each in line[depth:] for id_ in each.earlier}
    below = line[depth + 1 :]
    matches, may_repeat = [], False
    for receipt in await run.gate.tables.receipts(run.thread_id, "name = ?", name):
        if own in (receipt.key, receipt.slot):
            return Inherited(receipt.key if receipt.slot == own else None)
        if not any(id_ in (receipt.tasks or receipt.task_ns) for id_ in earlier):
            continue
        if receipt.place:
            seats, its_number = json.loads(receipt.place)
            there = seats[depth + 1 :]
            if its_number != number or [seat for seat, _ in there] != [a.seat for a in below]:
                continue
            steps = [step for _, step in there]
            moved = any(a.step != s for a, s in zip(below, steps, strict=True) if not a.is_called)
            if moved and receipt.has_result:
                may_repeat = True
            else:
                matches.append((moved, steps, receipt.key))
        elif receipt.key == key_of(run.thread_id, receipt.task_ns, name, number) and (
            recast_checkpoint_ns(receipt.task_ns) == recast_checkpoint_ns(attempt.ns)
        ):
            matches.append((False, [], receipt.key))  # Schema 1 stored no place.
    return Inherited(min(matches)[2]) if matches else Inherited(may_repeat=may_repeat)
