"""The private parts of LangGraph that the gate relies on, tested on each supported release."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import langgraph.errors
import langgraph.types
from langgraph._internal._config import ensure_config, patch_configurable, recast_checkpoint_ns
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_READ,
    CONFIG_KEY_REPLAY_STATE,
    CONFIG_KEY_RESUME_MAP,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    CONFIG_KEY_STREAM,
    CONFIG_KEY_TASK_ID,
    ERROR,
    ERROR_SOURCE_NODE,
    INPUT,
    INTERRUPT,
    NO_WRITES,
    NULL_TASK_ID,
    RESUME,
    RETURN,
    TASKS,
)
from langgraph._internal._typing import MISSING
from langgraph.checkpoint.base import CheckpointTuple, copy_checkpoint
from langgraph.pregel import Pregel
from langgraph.pregel._algo import (
    LazyAtomicCounter,
    PregelTaskWrites,
    apply_writes,
    prepare_next_tasks,
)
from langgraph.pregel._loop import AsyncPregelLoop, PregelLoop, SyncPregelLoop
from langgraph.pregel._read import PregelNode
from langgraph.pregel.protocol import StreamProtocol
from langgraph.types import PregelTask

from resumegate.engine.errors import Unsupported

__all__ = [
    "CONFIG_KEY_CHECKPOINTER",
    "CONFIG_KEY_READ",
    "CONFIG_KEY_REPLAY_STATE",
    "CONFIG_KEY_RESUME_MAP",
    "CONFIG_KEY_RESUMING",
    "CONFIG_KEY_SCRATCHPAD",
    "CONFIG_KEY_SEND",
    "CONFIG_KEY_STREAM",
    "CONFIG_KEY_TASK_ID",
    "ERROR",
    "ERROR_SOURCE_NODE",
    "INTERRUPT",
    "MISSING",
    "NO_WRITES",
    "NULL_TASK_ID",
    "RESUME",
    "RETURN",
    "TASKS",
    "AsyncPregelLoop",
    "LazyAtomicCounter",
    "PregelLoop",
    "PregelNode",
    "StreamProtocol",
    "SyncPregelLoop",
    "ensure_config",
    "patch_configurable",
    "prepare_next_tasks",
    "recast_checkpoint_ns",
]

Graph = Pregel[Any, Any, Any, Any]

ATTEMPT = "__pregel_resumegate_attempt"
"""The key under which a task's config holds its `Attempt`. No stream shows keys that begin so."""
BRANCH = "branch:to:"

IDS_ARE_UNIQUE = hasattr(langgraph.types, "_interrupt_id")
"""Whether a task's second question gets an id of its own. On 1.2.9 it does not."""


def is_invalid_answer(error: BaseException) -> bool:
    """Whether `interrupt(response_schema=...)` rejected the answer. Newer releases only."""
    check = getattr(langgraph.errors, "is_invalid_resume", None)
    return bool(check and check(error))


def value_shown_in(frame: FrameType) -> Any:
    """The argument of a call of `interrupt`, which hands it to nobody once it has an answer."""
    if frame.f_globals is not vars(langgraph.types) or "value" not in frame.f_locals:
        raise Unsupported(
            "this question is not asked by the `interrupt` that resumegate knows, so the gate "
            "cannot tell what it shows: upgrade resumegate, or go back to the LangGraph that worked"
        )
    return frame.f_locals["value"]


def command_writes(saved: CheckpointTuple) -> list[tuple[str, Any]]:
    """What `Command(update=..., goto=...)` has stored at this checkpoint."""
    writes = saved.pending_writes or ()
    return [(ch, value) for task, ch, value in writes if task == NULL_TASK_ID and ch != RESUME]


_skeletons: WeakKeyDictionary[Graph, tuple[dict[str, PregelNode], dict[str, Any]]] = (
    WeakKeyDictionary()
)


def _skeleton(graph: Graph) -> tuple[dict[str, PregelNode], dict[str, Any]]:
    """The nodes without the inputs that LangGraph would read even to list them; their triggers."""
    if graph not in _skeletons:
        bare: dict[str, Any] = {"channels": [], "mapper": None}
        nodes = {name: node.copy(bare) for name, node in graph.nodes.items()}
        triggers = {name: graph.channels[name] for name in (*graph.trigger_to_nodes, TASKS)}
        _skeletons[graph] = nodes, triggers
    return _skeletons[graph]


def next_tasks(graph: Graph, saved: CheckpointTuple, next_version: Any) -> Sequence[PregelTask]:
    """The tasks that LangGraph would start from `saved`, worked out from the triggers alone."""
    graph._migrate_checkpoint(saved.checkpoint)
    checkpoint = saved.checkpoint
    nodes, specs = _skeleton(graph)
    updated = set(checkpoint.get("updated_channels") or ())
    gotos = [write for write in command_writes(saved) if write[0] in specs]
    if gotos:
        checkpoint = copy_checkpoint(checkpoint)
        values = checkpoint["channel_values"]
        values[TASKS] = list(values.get(TASKS, ()))
    values = checkpoint["channel_values"]
    channels = {
        name: spec.from_checkpoint(values.get(name, MISSING)) for name, spec in specs.items()
    }
    if gotos:
        writes = [PregelTaskWrites((), INPUT, gotos, [])]
        apply_writes(checkpoint, channels, writes, next_version, graph.trigger_to_nodes)
        updated = set()
    step = saved.metadata.get("step", -1) + 1
    tasks = prepare_next_tasks(
        checkpoint,
        [],
        nodes,
        channels,
        {},
        saved.config,
        step,
        step + 2,
        for_execution=False,
        trigger_to_nodes=graph.trigger_to_nodes,
        updated_channels=updated,
    )
    return list(tasks.values())


def subgraph_of(node: PregelNode | None) -> Graph | None:
    """The graph that is the whole of this node, if it keeps checkpoints."""
    bound: Any = node and node.bound
    # Not isinstance, which is slow on a class that is also a protocol.
    return bound if Pregel in type(bound).__mro__ and bound.checkpointer is not False else None
