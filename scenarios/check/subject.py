"""The user's own LangGraph workflow as a subject."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import resumebench
from resumebench.scenarios.check import target
from resumebench.scenarios.check.asking import watch_interrupts
from resumebench.scenarios.check.background import Background
from resumebench.scenarios.check.callers import digest
from resumebench.scenarios.check.environment.memory import SharedMemory
from resumebench.scenarios.check.environment.surroundings import Surroundings
from resumebench.scenarios.check.functions import gate as own_gates
from resumebench.scenarios.check.lost_replies import errors_to_try
from resumebench.scenarios.check.parts import Ran, parts_of
from resumebench.scenarios.check.project import (
    Project,
    WorkflowError,
    users_traceback,
)
from resumebench.scenarios.check.questions import Question, Stored
from resumebench.scenarios.check.recorder import Recorder
from resumebench.scenarios.check.replacement import replace_effects
from resumebench.scenarios.check.requests import (
    THANKS,
    Known,
    Request,
    require_one_under_way,
    serving,
)
from resumebench.scenarios.check.whereabouts import whereabouts
from resumebench.scenarios.check.words import fields_of, text_of
from resumebench.scenarios.receiver.conversation import texts_in
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State
from resumebench.scenarios.subjects.langgraph import gate as langgraph_gate
from resumebench.scenarios.subjects.langgraph import savers
from resumebench.scenarios.subjects.langgraph.adapter import LangGraph

THREAD_ID = "{thread_id}"
_IDS = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # of messages
_BREAKPOINT = "breakpoint "
# The options of `gated` that decide what may run. Others set times, or reach the user's systems.
_DECIDING = ("replay_safe", "allow_bare", "not_binding", "validate")


class OwnGraph(LangGraph):
    def __init__(
        self, project: Project, setup: Setup, probe: Probe, surroundings: Surroundings
    ) -> None:
        options = setup.options
        self._project = project
        self._recorder, self._surroundings = Recorder(project, probe, options), surroundings
        surroundings.open(setup, probe, project, self._recorder)
        if not options.get("lean"):
            watch_interrupts(project)
        self._own_gate: Any = None  # the settings that the user gave `gated`
        self._heard: dict[str, set[str]] = {}  # by run: what its last reply stopped at
        self._error = ""
        own_gates.tell(options["lease_s"], points=False)
        resumebench._record = self._recorder.marker
        surroundings.late_imports.begin()
        began_s = time.monotonic()
        replaced = options["effects"] | options["stubs"]
        async_effect = replace_effects(project, replaced, self._recorder.stand_in)
        self._target = target.find(project, options["name"])
        self._recorder.returns.load()
        self._is_async = async_effect or target.is_async_factory(self._target)
        self._own_saver: Any = None
        super().__init__(setup, probe, self._build)
        self._import_s = time.monotonic() - began_s
        self._background = Background(project, options["waived"], self._loop)
        # Its nodes use an `Approvals`, as they must on a saver that `gated` refuses.
        self._has_approvals = own_gates.has_approvals() and setup.gate != "resumegate"
        if self._has_approvals:
            from resumegate import Refused

            self._refusals += (Refused,)

    def __dir__(self) -> list[str]:
        """Only its own operator knows what a call in doubt under `Approvals` would return."""
        return [name for name in super().__dir__() if name != "release" or not self._has_approvals]

    def describe(self) -> dict[str, bool]:
        chats = "messages" in self._graph.channels
        gates = {"gated": self._own_gate is not None, "approvals": self._has_approvals}
        return {**gates, "async": self._is_async, "chats": chats}

    def parts(self) -> dict[str, dict[str, list[str]]]:
        """By node or tool: the effects that it can reach, and its texts that could be answers."""
        options = self._setup.options
        return {
            name: {"effects": sorted(part.effects), "texts": [t for t in part.texts if len(t) < 9]}
            for name, part in parts_of(self._graph, options["effects"], options["routes"]).items()
        }

    def seen(self) -> dict[str, Any]:
        own = self._own_saver
        saver = {"name": type(own).__name__, "in_memory": type(own) is InMemorySaver}
        found = {"saver": own and saver, "import_s": self._import_s}
        return self._surroundings.seen(self._project) | found

    def errors_to_try(self, raises: Sequence[str]) -> list[str]:
        return errors_to_try(self._project, raises)

    def last_error(self) -> str:
        return self._error

    def whereabouts(self) -> str:
        return whereabouts(self._loop)

    def start(self, run: str, input_number: int = 0) -> State:
        """By default with the input that this worker was opened for."""
        given = self._filled("inputs", run)[input_number - 1] if input_number else None
        return self._request(run, "invoke", given if input_number else self._filled("input", run))

    def message(self, run: str) -> State:
        return self._request(run, "invoke", {"messages": [{"role": "user", "content": THANKS}]})

    def resume(
        self, run: str, question: str | None, answer: Any, bare: bool = False, meet: bool = False
    ) -> State:
        """A `bare` answer names no question. With `meet` it first passes the point "answering"."""
        assert question
        self._recorder.answered.add(run)
        if meet:
            self._probe.point(run, "answering")
        if question.startswith(_BREAKPOINT):
            ticket = question.removeprefix(_BREAKPOINT)
            gated = self._setup.gate == "resumegate"
            return self._request(run, "invoke", Command(resume={ticket: True}) if gated else None)
        edits = {"edits": fields_of(answer, self._project.salt)}
        if not bare or answer in (None, {}):  # LangGraph takes neither of these for an answer
            answer = {question.partition("#")[0]: answer}
        state = self._request(run, "invoke", Command(resume=answer))
        return replace(state, detail={**state.detail, **edits})

    def interfere(self) -> bool:
        require_one_under_way()
        return super().interfere()

    def recover(self, run: str) -> State:
        return self._request(run, "invoke", None)

    def release(self, run: str, fired: Sequence[str]) -> State:
        """The operator has each doubted node or `once` finished without the calls that the ledger
        has, named "STEP ITEM". That stores what they would otherwise hand to `resolve`."""
        doubts = self._call("status", self._config(run)).doubts

        def known(step: str, item: str, node: str) -> bool:
            doubted = any(
                item.startswith(doubt.key) if doubt.once else _is_within(node, doubt.node)
                for doubt in doubts
            )
            return doubted and f"{step} {item}" in fired

        return self._request(run, "retry", known=known)

    def inspect(self, run: str) -> State:
        state = self._read(run, self._heard.get(run, set()), replying=False)
        if state.status != "finished" or self._setup.options.get("lean"):
            return state
        ending = text_of(self._call("get_state", self._config(run)).values)
        ending = _IDS.sub("", ending.replace(self._thread_id(run), ""))
        return replace(state, detail={"ending": digest(self._project.salt + ending)})

    def _request(self, run: str, method: str, *request: Any, known: Known | None = None) -> State:
        how = dict(self._how)
        if (context := self._filled("context", run)) is not None:
            how["context"] = context
        self._heard.pop(run, None)
        lean, ran, config = self._setup.options.get("lean"), Ran(), self._config(run)
        texts = [] if lean else list(texts_in(self._filled("input", run)))
        try:
            with serving(Request(run, known, texts)) as served:
                config |= {} if lean else {"callbacks": [ran]}
                output = self._call(method, *request, config, **how)
        except Exception as error:
            self._error = users_traceback(error)
            if not (lean or self._style or isinstance(error, Refusal)):
                self._background.wait()
            raise
        asked = (
            [one.id for one in output.get("__interrupt__", ())] if isinstance(output, dict) else []
        )
        if lean:  # a read of the store would be timed too
            return State("parked" if asked else "finished", asked)
        unjudged = self._background.wait()
        state = self._read(run, set(asked), replying=True)
        seen = {"put": served.put, "ran": list(ran.names), "unjudged": unjudged}
        seen["fields"] = fields_of(served.shown, self._project.salt)
        return replace(state, detail={**state.detail, **{k: v for k, v in seen.items() if v}})

    def _read(self, run: str, heard: set[str], replying: bool) -> State:
        config = self._config(run)
        if self._setup.gate == "resumegate":
            return _gated_state(self._call("status", config), self._project.salt)
        if own_gates.has_a_doubt(self._thread_id(run)):
            return State("in_doubt")
        snapshot = self._call("get_state", config, subgraphs=True)
        if snapshot.created_at is None:
            return State("unknown")
        if not snapshot.tasks:
            return State("finished")
        thread = {"configurable": {"thread_id": config["configurable"]["thread_id"]}}
        questions = Stored(self._checkpoints(thread)).questions(snapshot, heard)
        self._heard[run] = heard
        if not questions:  # an entrypoint may ask again although its result is stored
            told = (one for one in sorted(heard) if not one.startswith(_BREAKPOINT))
            questions = [Question(one, snapshot.tasks[0].name, "", "") for one in told]
        # The store does not tell a breakpoint from a crash. A call that returned there does.
        pause = _BREAKPOINT + _deepest_checkpoint(snapshot)
        if not questions and (pause in heard or (replying and not heard)):
            heard.add(pause)
            node = snapshot.tasks[0].name
            questions = [Question(pause, node, f"{node}@{snapshot.metadata.get('step')}", "")]
        return _parked(questions, self._project.salt) if questions else State("running")

    def _checkpoints(self, thread: dict[str, Any]) -> Any:
        async def listed() -> list[Any]:
            return [checkpoint async for checkpoint in self._saver.alist(thread)]

        return self._await(listed()) if self._loop else self._saver.list(thread)

    def _build(self, setup: Setup, probe: Probe, saver: Any) -> Any:
        wait = self._await if self._loop else asyncio.run
        keep, memory = setup.options["keep_saver"], SharedMemory(setup)
        offered = {"saver": None if keep else saver, "store": memory, "config": self._config("")}
        graph = target.built(self._target, setup.options["name"], offered, wait)
        if hasattr(graph, "gate_options"):
            self._own_gate, graph = graph.gate_options, graph.ungated()
        if isinstance(graph.checkpointer, BaseCheckpointSaver) and graph.checkpointer is not saver:
            self._own_saver = graph.checkpointer
        if keep:
            self._saver = saver = self._kept_saver()
        return graph.copy({"checkpointer": saver, "store": graph.store or memory})

    def _kept_saver(self) -> Any:
        if (saver := self._own_saver) is None:
            raise WorkflowError(
                "--keep-saver: this graph has no checkpointer of its own. Name the graph, or a "
                "factory, that is compiled with yours."
            )
        kind = type(saver)
        self._is_async |= kind.__name__.startswith("Async") or kind.put is BaseCheckpointSaver.put
        if kind is not InMemorySaver:
            prefix = "a" if self._loop else ""
            saver.__class__ = savers.with_points(kind, self._setup, self._probe, prefix)
        return saver

    def _gate_options(self) -> dict[str, Any]:
        options = {"lease_s": self._setup.options["lease_s"]}
        if self._setup.options.get("crashes"):
            options |= langgraph_gate.hooks(self._probe, on_a_loop=self._loop is not None)
        own = self._own_gate or {}
        return options | {name: own[name] for name in _DECIDING if name in own}

    def _config(self, run: str, **more: Any) -> dict[str, Any]:
        return super()._config(self._thread_id(run), **(self._filled("config", run) or {}), **more)

    def _thread_id(self, run: str) -> str:
        return f"{run}-{self._project.nonce}"

    def _filled(self, option: str, run: str) -> Any:
        text = self._surroundings.filled(json.dumps(self._setup.options[option]))
        return json.loads(text.replace(THREAD_ID, self._thread_id(run)))


def _is_within(node: str, outer: str) -> bool:
    """A call from a thread of the user's own has no node, and may belong to any."""
    return not node or f"{node}/".startswith(f"{outer}/")


def _deepest_checkpoint(snapshot: Any) -> str:
    inner = next((task.state for task in snapshot.tasks if hasattr(task.state, "tasks")), None)
    if inner is not None and inner.tasks:
        return _deepest_checkpoint(inner)
    return str(snapshot.config["configurable"]["checkpoint_id"])


def _gated_state(status: Any, salt: str) -> State:
    if status.state != "parked":
        return State({"interrupted": "running"}.get(status.state, status.state))  # type: ignore[arg-type]
    questions = [
        Question(_BREAKPOINT * asked.breakpoint + asked.ticket, asked.node, "", repr(asked.value))
        for asked in status.questions
    ]
    state = _parked(questions, salt)
    is_anew = any(asked.changed for asked in status.questions)
    return replace(state, detail={**state.detail, "anew": status.error}) if is_anew else state


def _parked(questions: Sequence[Question], salt: str) -> State:
    first = questions[0]
    detail = {"node": first.node, "place": first.place, "text": digest(salt + first.text)}
    return State("parked", [question.id for question in questions], detail=detail)
