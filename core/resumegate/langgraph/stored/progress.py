"""The gate's own record of a run, stored with each checkpoint and at each stop.

Decisions rest on this, not on the graph that happens to be loaded, which may be another by now.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from resumegate.engine.questions import Asked as BaseAsked
from resumegate.engine.store.records import BREAKPOINT, Logged
from resumegate.engine.values import Pruned, Values, as_text
from resumegate.langgraph.internals import PregelNode, subgraph_of
from resumegate.langgraph.stored.tickets import digest, pause_ticket

Breakpoints = Sequence[Collection[str] | None]
"""`interrupt_before` and `interrupt_after`: node names, or "*"."""

_encode = json.JSONEncoder(default=vars, check_circular=False, separators=(",", ":")).encode


@dataclass
class Planned:
    """A task that a checkpoint starts."""

    id: str
    name: str
    seat: str
    """Like `name`, but tells parallel `Send`s to one node apart. The same on every branch."""
    safe: bool
    """Whether the code that let it in called it replay-safe."""
    triggers: list[str] = field(default_factory=list)
    """LangGraph makes the id from these, so they are put back if a deploy changes the edges."""
    nests: bool = False
    """It is a subgraph and nothing else, so its step is recorded in its place."""
    earlier: list[str] = field(default_factory=list)
    """Its ids before the state was edited."""
    handler: Planned | None = None
    earlier_handlers: list[str] = field(default_factory=list)
    """The ids that its error handler had before the state was edited."""

    @classmethod
    def of(cls, task: Any, nodes: Mapping[str, PregelNode], safe: bool) -> Planned:
        node, pulled = nodes[task.name], task.path[1] == task.name
        triggers = list(node.triggers) if pulled else []
        return cls(task.id, task.name, seat_of(task), safe, triggers, bool(subgraph_of(node)))


def seat_of(task: Any) -> str:
    return str(task.name) if task.path[1] == task.name else f"{task.name}[{task.path[1]}]"


@dataclass
class Step:
    """What follows the newest checkpoint of the root graph, or of a graph that it runs."""

    checkpoint_id: str
    tasks: list[Planned]
    paused: bool = False
    """A breakpoint holds it back, until that ticket is in the log. LangGraph stores nothing."""
    path: Sequence[str] = ()
    """The nodes that it is inside of."""
    owner: str = ""
    """The task that entered it."""
    holder: str = ""
    """If a node's own code calls the graph: that node's task, which answers for all within."""
    inferred: bool = False
    """It began without this record, so its subgraphs may have none."""
    offset: int = 0
    """The steps before its input. A subgraph with a checkpointer of its own counts on."""

    def dumps(self) -> str:
        return _encode(self)

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Step:
        def planned(task: dict[str, Any]) -> Planned:
            task["handler"] = task["handler"] and planned(task["handler"])
            return Planned(**task)

        fields["tasks"] = [planned(task) for task in fields["tasks"]]
        return cls(**fields)

    def pause(self, ns: str, asked_ms: int) -> Asked:
        inner = [] if self.holder else [task.name for task in self.tasks[-1:]]
        ticket, node = pause_ticket(ns, self.checkpoint_id), "/".join([*self.path, *inner])
        return Asked(
            ticket=ticket,
            interrupt_id=None,
            holder=self.holder,
            node=node,
            place=BREAKPOINT,
            asked_ms=asked_ms,
            opaque=bool(self.holder),
        )


@dataclass(kw_only=True)
class Asked(BaseAsked):
    """A question, answered or not. It stays until its task stores its output or asks again."""

    interrupt_id: str | None
    """LangGraph's name for it. None for a breakpoint."""
    holder: str
    """The planned task that waits for it."""
    place: str
    """Where it is asked, in terms that hold on another branch too."""
    asker: str = ""
    """The namespace of the task that asked, which may be one that the holder runs."""
    ordinal: int = 0
    """How many answers that task already holds."""
    bound: str | None = None
    """As in `Logged`."""
    links: list[str | None] = field(default_factory=list)
    """If it is a review of tool calls: how its permits are to name each."""

    @property
    def is_breakpoint(self) -> bool:
        return self.interrupt_id is None


def changes_since(values: Values, logged: Logged, showing: Any) -> tuple[str, ...]:
    """The fields in which a question differs from the one that this answer was given to."""
    if logged.shown is None:
        digest = (logged.bound or "").partition(":")[2]  # Schema 2 has this much, for `ask`.
        return values.changes(Pruned(digest), showing)
    packed = values.pack(showing)
    if as_text(packed) == logged.shown:
        return ()
    return values.changes(values.from_text(logged.shown), values.unpack(*packed))


def place_of(seat: Sequence[str], value: Any, is_own: bool) -> str:
    return json.dumps([seat] if is_own else [seat, digest(repr(value))])


@dataclass
class Progress:
    step: Step | None = None
    nested: bool = False
    """Whether steps of subgraphs are stored too."""
    questions: list[Asked] = field(default_factory=list)
    breakpoints: Breakpoints = (None, None)
    """Those of the call, which a successor must honour."""
    had_context: bool = False
    configured: dict[str, str] = field(default_factory=dict)
    """Digests of the user's values in `config["configurable"]`, which a successor must have."""
    error: str | None = None
    raised: bool = False
    """It was stopped by an error that an answer of the wrong form could have caused."""
    failures: int = 0
    """How many leases in a row have been stopped by an error at this step."""
    blocked: list[str] = field(default_factory=list)
    passed_at: str | None = None
    """Schema 1 only: the checkpoint whose breakpoint was passed."""

    def dumps(self) -> str:
        return _encode(self)

    @classmethod
    def loads(cls, text: str | None) -> Progress:
        fields = json.loads(text or "{}")
        if isinstance(fields, list):
            return cls(breakpoints=fields[1:], passed_at=fields[0])
        step = fields.get("step") and Step.of(fields["step"])
        questions = [Asked(**asked) for asked in fields.get("questions", ())]
        return cls(**fields | {"step": step, "questions": questions})


def index_columns(open_questions: Sequence[BaseAsked]) -> dict[str, int | None]:
    """What lets `pending` and `sweep` find a thread without reading it."""
    return {
        "asked_ms": min((asked.asked_ms for asked in open_questions), default=None),
        "due_ms": min((q.due_ms for q in open_questions if q.due_ms is not None), default=None),
    }
