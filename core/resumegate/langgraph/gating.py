"""`gated`: checks a graph and its options, and puts the graph behind the gate."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from functools import cache

from langgraph.pregel import Pregel

from resumegate.engine.errors import Unsupported
from resumegate.engine.events import OnEvent
from resumegate.engine.settings import Lookups, Settings
from resumegate.engine.store.tables import AroundStore
from resumegate.langgraph.app import Gated
from resumegate.langgraph.gate import AroundWrite, Gate
from resumegate.langgraph.graph import AdmittingGraph
from resumegate.langgraph.internals import Graph
from resumegate.langgraph.replay_safe import ReplaySafe, check_guarded_tools
from resumegate.langgraph.running.loops import take_over_loops
from resumegate.langgraph.tools.tool_nodes import take_over_tool_nodes
from resumegate.langgraph.validation import Validate, Validator, validated

_UNNAMED = "LangGraph"


@cache
def _gated_class(graph_class: type) -> type[Gated]:
    return Gated if graph_class is Pregel else type("Gated", (Gated, graph_class), {})


def gated(
    graph: Graph,
    *,
    lease_s: float = 30,
    replay_safe: Collection[str] | bool = (),
    wait_s: float = 30,
    key_ttl_s: float = 3600,
    hung_after_s: float = 600,
    not_binding: Collection[str] = (),
    allow_bare: bool = False,
    validate: Validate = None,
    lookups: Lookups | None = None,
    name: str | None = None,
    on_event: OnEvent | None = None,
    around_store: AroundStore | None = None,
    around_write: AroundWrite | None = None,
) -> Gated:
    """Put a compiled graph behind the gate. The graph and its saver are left as they are.

    Args:
        lease_s: How long a dead or frozen worker keeps its run. A live one renews.
        replay_safe: The nodes that may run again after a crash or an error, or True for all.
        wait_s: How long an answer waits while another question's answer is being run.
        key_ttl_s: How long after its first use the receiver is trusted to know an idempotency key.
        hung_after_s: A call that is open for longer is in `stalled()`, even if its worker lives.
        not_binding: Fields that may change, such as the time: in what a question shows, in a
            call's details, and in `config["configurable"]`.
        allow_bare: Take any answer without a ticket, whenever exactly one question is open.
        validate: Checks the state before it is stored. None enforces a pydantic schema, True any
            schema, False none. A function gets the state, and raises or returns False.
        lookups: By the name of a `once` call: how `sweep` asks its receiver about a key.
        name: Tells this graph's threads from others in the database. By default, the graph's.
        on_event: Is told of each admission, refusal, call and end of a run.
        around_store: Given a name, returns a context manager that is entered around each of the
            gate's own store transactions.
        around_write: The same for the saver's writes, given the thread id, the method's name and
            its arguments. It is entered before the write waits for its turn, and may be async.
    """
    options = {key: value for key, value in locals().items() if key != "graph"}
    _check_graph(graph)
    settings = Settings(
        name or (None if graph.name == _UNNAMED else graph.name),
        lease_s,
        wait_s,
        key_ttl_s,
        hung_after_s,
        not_binding,
        lookups or {},
        on_event,
        around_store,
        allow_bare,
    )
    validator = Validator.of(graph, validate)
    gate = Gate(graph, settings, ReplaySafe(replay_safe), validator, around_write)
    gate.replay_safe.warn_of_strangers(graph)
    check_guarded_tools(graph)
    take_over_loops()
    take_over_tool_nodes()
    app = object.__new__(_gated_class(type(graph)))
    app.__dict__.update(validated(graph, validate).__dict__, _gate=gate, gate_options=options)
    return app


def _check_graph(graph: object) -> None:
    if isinstance(graph, AdmittingGraph):
        raise Unsupported("this graph is already gated")
    if not isinstance(graph, Pregel):
        raise Unsupported(
            f"gated needs a compiled graph or an entrypoint, not a {type(graph).__name__}: "
            "call builder.compile(checkpointer=...) first"
        )
    for name in vars(graph):
        if inspect.isfunction(inspect.getattr_static(Gated, name, None)):
            raise Unsupported(
                f"something has replaced {name} on this graph object, and that would go round the "
                "gate. Gate the graph first, and then wrap what gated() returns"
            )
