"""Finds the questions that an ungated run waits at, whatever the shape of its graph."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

_BOOKKEEPING = frozenset({"__interrupt__", "__resume__", "__error__", "__error_source_node__"})


@dataclass(frozen=True)
class Question:
    id: str  # LangGraph's, then "#N" after N answers: some releases give a node's questions one id
    node: str
    place: str  # the same in every run of the workflow
    text: str


class Stored:
    """What each task of a thread has written."""

    def __init__(self, checkpoints: Iterable[Any]) -> None:
        self._writes: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for checkpoint in checkpoints:
            for task, channel, value in checkpoint.pending_writes or ():
                self._writes[task][channel] = value

    def questions(self, snapshot: Any, heard: Collection[str]) -> list[Question]:
        """In the order of the graph's tasks. A task that raised keeps the question that it had
        been given an answer to, so its question counts only if a reply has `heard` it since."""
        found = [
            Question(
                interrupt.id + (f"#{answers}" if answers else ""),
                node,
                f"{place}#{answers}",
                repr(interrupt.value),
            )
            for interrupt, node, place in self._interrupts(snapshot, "", "")
            for holders in [self._holders(interrupt.id)]
            if interrupt.id in heard or not any("__error__" in writes for writes in holders)
            for answers in [max((len(w.get("__resume__", ())) for w in holders), default=0)]
        ]
        # A node that was answered and wrote nothing looks as if it asked again, and runs again
        # with any answer. So what no reply has asked comes last.
        return sorted(found, key=lambda q: "#" in q.id and q.id.partition("#")[0] not in heard)

    def _interrupts(self, snapshot: Any, nodes: str, places: str) -> Iterator[tuple[Any, str, str]]:
        for task in snapshot.tasks:
            if not self._is_open(self._writes[task.id]):
                continue  # it is listed until the next checkpoint, with its old question
            node = f"{nodes}{task.name}"
            place = f"{places}{task.path[1]}@{snapshot.metadata.get('step')}"
            if getattr(task.state, "tasks", None):
                yield from self._interrupts(task.state, f"{node}/", f"{place}/")
            else:
                yield from ((interrupt, node, place) for interrupt in task.interrupts)

    def _holders(self, interrupt_id: str) -> list[dict[str, Any]]:
        return [
            writes
            for writes in self._writes.values()
            if self._is_open(writes)
            and any(asked.id == interrupt_id for asked in writes.get("__interrupt__", ()))
        ]

    def _is_open(self, writes: dict[str, Any]) -> bool:
        return writes.keys() <= _BOOKKEEPING
