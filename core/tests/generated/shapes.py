"""A workflow and its faults, as plain data."""

from dataclasses import dataclass, fields, is_dataclass


@dataclass(frozen=True)
class Question:
    name: str
    bound: bool = False
    """Asked with `ask` and not with `interrupt`."""


@dataclass(frozen=True)
class Effect:
    """A call to the receiver. It is left out if the question above it was answered with no."""

    name: str
    kind: str
    """`bare`, `once` or `idempotent`."""
    identity: str = ""
    """What it is to happen once for: the `thread`, or an `item` of a run."""
    shares_name: bool = False
    no_effect: bool = False


@dataclass(frozen=True)
class Flaky:
    """Raises the first time that it is reached."""

    name: str
    in_parity: bool = False
    """Stock LangGraph copes with this one, so it also raises when the two are compared."""


@dataclass(frozen=True)
class Caught:
    step: object
    everything: bool = False
    """The gate's refusals are swallowed too."""


@dataclass(frozen=True)
class Tasks:
    """`@task`s that run side by side."""

    nodes: tuple


@dataclass(frozen=True)
class Call:
    """A `Graph`, or a `Node` as an entrypoint, that is invoked from a node's code."""

    callee: object
    visible: bool = False
    """LangGraph can find it in the node's closure."""


@dataclass(frozen=True)
class Node:
    """A node, task, entrypoint or error handler. It has steps, or it is a subgraph."""

    name: str
    steps: tuple = ()
    graph: "Graph | None" = None
    handler: "Node | None" = None
    retry: str = ""
    """Which errors its retry policy takes: `transient` or `any`."""
    goto: bool = False
    threaded: bool = False
    """A sync function, even in an async workflow."""
    safe: bool = False
    pause: str = ""
    """A breakpoint `before` or `after` it."""


@dataclass(frozen=True)
class Stage:
    """Branches that start together, each a row of nodes."""

    branches: tuple
    sends: int = 0
    barrier: bool = False


@dataclass(frozen=True)
class Graph:
    name: str
    stages: tuple
    saver: str = "inherited"
    """Or `own` for checkpointer=True, or `none` for checkpointer=False."""
    loops: bool = False

    @property
    def nodes(self):
        return [node for stage in self.stages for branch in stage.branches for node in branch]


@dataclass(frozen=True)
class Fault:
    kind: str
    after: int = 0
    """How many chances it lets pass, once the fault before it has struck."""


@dataclass(frozen=True)
class Case:
    seed: int
    root: "Graph | Node"
    faults: tuple = ()
    is_async: bool = False
    pauses_with_call: bool = False
    """The root's breakpoints come with each client's call, and are not compiled in."""


def parts(shape, kind=object):
    """The shape and all that it holds, as far as they are of that kind."""
    if isinstance(shape, tuple):
        return [part for item in shape for part in parts(item, kind)]
    if not is_dataclass(shape):
        return []
    inner = parts(tuple(vars(shape).values()), kind)
    return [shape, *inner] if isinstance(shape, kind) else inner


def has_bare_effect(shape):
    return any(effect.kind == "bare" for effect in parts(shape, Effect))


def features(case):
    found = {"async" if case.is_async else "sync"}
    for part in parts(case.root):
        match part:
            case Question():
                found.add("ask" if part.bound else "interrupt")
            case Effect():
                found.add("effect: identity" if part.identity else f"effect: {part.kind}")
            case Caught():
                found.add("caught error")
            case Tasks():
                found.add("task")
            case Call():
                found.add("called graph" if isinstance(part.callee, Graph) else "called entrypoint")
            case Stage() if part.sends or len(part.branches) > 1:
                found.add("Send" if part.sends else "parallel branches")
            case Graph():
                found.add(part.loops and "loop")
                found.add(part is not case.root and f"subgraph: {part.saver} checkpointer")
            case Node():
                found.add(part is case.root and "entrypoint")
                found.add(part.retry and "retry policy")
                found.add(part.handler and "error handler")
                found.add(part.goto and "goto")
                found.add(part.pause and "breakpoint")
                questions = sum(isinstance(step, Question) for step in part.steps)
                found.add(questions > 1 and "several questions a node")
    if case.pauses_with_call and any(node.pause for node in case.root.nodes):
        found.add("breakpoint with the call")
    return set(filter(None, found))


def outline(shape, indent=""):
    """Python that makes the shape again, without the fields that have their default."""
    if isinstance(shape, tuple):
        opening, items = "(", [outline(item, indent + "  ") for item in shape]
    elif is_dataclass(shape):
        opening = f"{type(shape).__name__}("
        items = [
            f"{field.name}={outline(value, indent + '  ')}"
            for field in fields(shape)
            if (value := getattr(shape, field.name)) != field.default
        ]
    else:
        return repr(shape)
    line = f"{opening}{', '.join(items)}{',' * (opening == '(' and len(items) == 1)})"
    if len(indent + line) <= 100:
        return line
    return opening + "".join(f"\n{indent}  {item}," for item in items) + ")"
