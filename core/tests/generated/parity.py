"""Without faults, a gated graph shows what the stock graph shows: output, events and history."""

import dataclasses
import random
import re
from collections import Counter
from difflib import unified_diff

from langgraph.types import Command
from pydantic import BaseModel

from generated.build import Program, Release, config_of
from generated.database import Database
from generated.driver import says_yes
from generated.faults import Faults
from generated.ledger import Ledger, step_of, where_of
from generated.shapes import Graph, Node, Stage, Tasks, parts
from generated.steps import World
from resumegate import gated

_MODES = ["values", "updates", "checkpoints", "tasks", "debug", "custom", "messages"]
_VARYING = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.+]+")
_MOST_CALLS = 40
_WORK = "entered", "done", "asked", "received"


def compare(case, folder, dsn):
    """Adds a finding to the ledger in `folder` if the two differ."""
    database = Database(folder, dsn, case.is_async, lambda: None)
    method, options = _way_to_call(case)
    ours, stock = (_Run(case, folder, database, is_gated) for is_gated in (True, False))
    got, expected = ours.transcript(method, options), stock.transcript(method, options)
    if got == expected:
        return
    ledger = Ledger(folder / "ledger")
    fault = stock.went_wrong() or stock.skipped(ours) or stock.paused_again(ours)
    fault = fault or stock.asked_in_another_order(ours)
    if fault := fault or _streamed_again(got, expected):
        ledger.add("excused", reason=f"differs where stock LangGraph {fault}")
    else:
        trace = "\n".join(unified_diff(expected, got, "stock", "gated", n=0, lineterm=""))
        ledger.add("finding", kind="differs", detail=f"{method}({options})", trace=trace)


def _streamed_again(got, expected):
    """1.2.9 enters a finished subgraph again when its neighbour is resumed, and runs no node.

    Its output then comes as new and not as cached, and its messages under another node's name.
    """
    got, expected = (
        [line for line in lines if not re.search(r"'messages'[,}]|cached: True", line)]
        for lines in (got, expected)
    )
    extra = Counter(expected) - Counter(got)
    chunks = Counter(line.partition(": ")[2] for line in expected if line.startswith("call"))
    only_repeats = all(chunks[line.partition(": ")[2]] > 1 for line in extra)
    is_all = extra and only_repeats and not Counter(got) - Counter(expected)
    return "streamed a finished subgraph again" if is_all else None


def _forgets(case):
    return any(graph.saver == "none" for graph in parts(case.root, Graph))


def _way_to_call(case):
    draw = random.Random(f"{case.seed} parity")
    method = draw.choice(["invoke", "stream", "stream", *["stream_events"] * case.is_async])
    options = {"version": draw.choice(["v1", "v2"])}
    if method == "stream_events":
        return method, {"version": "v2"}
    if method == "stream":
        options["stream_mode"] = draw.choice([_MODES, draw.sample(_MODES, 2), draw.choice(_MODES)])
        options["subgraphs"] = draw.random() < 0.5
    return method, options


class _Run:
    def __init__(self, case, folder, database, is_gated):
        name = "gated" if is_gated else "stock"
        self.ledger = ledger = Ledger(folder / name)
        world = World(ledger, Faults((), ledger), is_gated, in_parity=True)
        self.case, self.database, self.is_gated = case, database, is_gated
        self.program = Program(case, Release(), world, database.saver)
        self.graph = gated(self.program.graph, allow_bare=True) if is_gated else self.program.graph
        self.thread_id = f"{database.thread_id}-{name}"
        self.config = config_of(self.thread_id)

    def transcript(self, method, options):
        lines, input = [], {"where": "r1"}
        options = {**options, **self.program.call_options}
        # With another durability, LangGraph stores a barrier while the next step changes it.
        # With this one, 1.2.9 fails in a subgraph without checkpoints.
        if not _forgets(self.case):
            options["durability"] = "sync"
        for call in range(_MOST_CALLS):
            since, self.calls = len(self.ledger.entries), call + 1
            shown = self._call(method, input, options)
            lines += [f"call {call}: {line}" for line in shown]
            state = self.database.call(self.graph, "get_state", self.config)
            lines.append(f"state {call}: {self._text(state)}")
            if not state.tasks or any(line.startswith("raised") for line in shown):
                break
            input = self._answers(since)
        history = self.database.each(self.graph, "get_state_history", self.config)
        if _forgets(self.case) and any(stage.barrier for stage in parts(self.case.root, Stage)):
            history = (state._replace(next=(), tasks=()) for state in history)
        return [*lines, *(f"history: {self._text(state)}" for state in history)]

    def _call(self, method, input, options):
        arguments = self.graph, method, input, self.config
        try:
            if method == "invoke":
                return [self._text(self.database.call(*arguments, **options))]
            lines = [self._text(chunk) for chunk in self.database.each(*arguments, **options)]
        except Exception as error:
            return [f"raised {error!r}"]
        return sorted(lines) if self._is_concurrent() else lines

    def _is_concurrent(self):
        stages = parts(self.case.root, Stage)
        return parts(self.case.root, Tasks) or any(s.sends or s.branches[1:] for s in stages)

    def _answers(self, since):
        """All open questions at once, since stock LangGraph passes breakpoints with any answer."""
        if self.is_gated:
            questions = self.database.call(self.graph, "status", self.config).questions
            asked = {q.ticket: None if q.breakpoint else q.value for q in questions}
        else:  # `get_state` also lists questions that have their answer.
            asked = {e.id: e.site for e in self.ledger.entries[since:] if e.what == "asked"}
        resume = {
            ticket: {"question": site, "yes": says_yes(self.case.seed, site)} if site else True
            for ticket, site in asked.items()
        }
        return Command(resume=resume) if any(asked.values()) else None

    def went_wrong(self):
        """What the ledger shows of the faults that LangGraph has, and that the gate mends."""
        ended, answered = set(), set()
        handled = {n.handler.name: n.name for n in parts(self.case.root, Node) if n.handler}
        for entry in self.ledger.of(*_WORK):
            if entry.what == "entered" and entry.site in ended:
                return "ran a finished node again"
            if entry.what == "asked" and entry.site in answered:
                return "asked an answered question again"
            if entry.what == "received":
                if entry.answer["question"] != entry.site:
                    return "misrouted an answer"
                answered.add(entry.site)
            if entry.what == "done":
                ended.add(entry.site)
            if name := handled.get(step_of(entry.site)):
                ended.add(f"{where_of(entry.site)}/{name}")
        return None

    def skipped(self, other):
        """Stock hands back the last state of a subgraph with checkpointer=True, and runs none."""
        own = tuple(graph for graph in parts(self.case.root, Graph) if graph.saver == "own")
        entered = {entry.site for entry in self.ledger.of("entered")}
        again = {node.name for node in parts(own, Node)} & set(map(step_of, entered))
        missed = {entry.site for entry in other.ledger.of("entered")} - entered
        return (
            "skipped a subgraph that it entered again"
            if again & set(map(step_of, missed))
            else None
        )

    def paused_again(self, other):
        """A retry in stock meets the breakpoint that its first attempt has passed."""
        work = [Counter((e.what, e.site) for e in run.ledger.of(*_WORK)) for run in (self, other)]
        is_so = self.ledger.of("flaked") and work[0] == work[1] and self.calls > other.calls
        return "stopped again at a breakpoint that was passed" if is_so else None

    def asked_in_another_order(self, other):
        """Of parallel `@task`s, a node passes up the question of the one that asks first."""
        own, others = ([e.site for e in run.ledger.of("asked")] for run in (self, other))
        is_so = parts(self.case.root, Tasks) and own != others and sorted(own) == sorted(others)
        return "came to the questions of parallel tasks in another order" if is_so else None

    def _text(self, value):
        text = _plain(value).replace(self.thread_id, "thread")
        return _VARYING.sub("*", text).replace("*: True, ", "")  # Our own answers to breakpoints.


def _plain(value):
    """Like `repr`, without what timing decides: the order of keys and of parallel questions."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, BaseModel):
        value = dict(value)
    elif isinstance(value, BaseException):
        value = {type(value).__name__: value.args}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        if isinstance(value.get("error"), str):  # The gate stores an error's class, not its text.
            value = {**value, "error": re.match(r"\w+", value["error"])[0]}
        items = (f"{key}: {_plain(item)}" for key, item in value.items())
        return f"{{{', '.join(sorted(_VARYING.sub('*', item) for item in items))}}}"
    if isinstance(value, (list, tuple)):
        items = [_VARYING.sub("*", _plain(item)) for item in value]
        are_questions = all(item.startswith("{id: '*', value:") for item in items)
        return f"{type(value).__name__}({', '.join(sorted(items) if are_questions else items)})"
    return repr(value)
