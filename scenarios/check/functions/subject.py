"""A file of three functions as a subject."""

import asyncio
import inspect
import json
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import resumebench
from resumebench.scenarios.check import requests
from resumebench.scenarios.check.background import Background
from resumebench.scenarios.check.callers import digest
from resumebench.scenarios.check.environment.surroundings import Surroundings
from resumebench.scenarios.check.functions import gate, tools, writes
from resumebench.scenarios.check.functions.calling import Caller
from resumebench.scenarios.check.functions.sent import Sent
from resumebench.scenarios.check.functions.statuses import Status, own_id, status_of
from resumebench.scenarios.check.lost_replies import errors_to_try
from resumebench.scenarios.check.project import (
    Project,
    WorkflowError,
    blamed,
    users_traceback,
)
from resumebench.scenarios.check.recorder import Recorder
from resumebench.scenarios.check.replacement import replace_effects
from resumebench.scenarios.check.signatures import signature_of
from resumebench.scenarios.check.whereabouts import whereabouts
from resumebench.scenarios.check.words import fields_of, text_of
from resumebench.scenarios.gates.opening import Forwarding
from resumebench.scenarios.receiver.conversation import texts_in
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State

_NEEDED = {"start": ("run",), "answer": ("run", "question", "answer"), "status": ("run",)}
_OPTIONAL = {"recover": ("run",), "message": ("run", "text")}

_serving: ContextVar[str | None] = ContextVar("functions_run", default=None)


class _CountingProbe(Forwarding):
    """Knows how often each run has come to an effect in this process."""

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self.reached: Counter[str] = Counter()
        self.untraced: set[str] = set()  # effects whose thread does not tell its run

    def emit(self, run: str, step: str, *args: Any, **how: Any) -> None:
        self.reached[run] += 1
        if _serving.get() is None:
            self.untraced.add(step)
        self._inner.emit(run, step, *args, **how)


class OwnFunctions:
    def __init__(
        self,
        project: Project,
        setup: Setup,
        probe: Probe,
        surroundings: Surroundings,
        home: Path,
        point_at_the_store: Callable[[], None],
    ) -> None:
        self._project, self._options, self._home = project, setup.options, home
        self._probe: Any = _CountingProbe(probe)
        self._surroundings, self._caller = surroundings, Caller()
        self._recorder = Recorder(project, self._probe, options := setup.options)
        self._error, self._under_way = "", Counter[str]()
        self._lock = threading.Lock()
        self._watch: tools.Watch | None = None
        surroundings.open(setup, self._probe, project, self._recorder)
        point_at_the_store()
        gate.tell(options["lease_s"], points=bool(options.get("crashes")))
        if options.get("crashes"):
            writes.listen([str(home / "folder"), project.folder], self._before_write)
        resumebench._record = self._recorder.marker
        surroundings.late_imports.begin()
        began_s = time.monotonic()
        replace_effects(project, options["effects"] | options["stubs"], self._recorder.stand_in)
        self._functions = _functions_of(project)
        self._recorder.returns.load()
        self._import_s = time.monotonic() - began_s
        self._background = Background(project, options["waived"], self._caller.loop)

    def describe(self) -> dict[str, Any]:
        """Ask after a run, since a program may make its gate and import its framework late."""
        return {
            "has": list(self._functions),
            "gated": gate.is_used(),
            "untraced": sorted(self._probe.untraced),
            "ran": sorted(self._watch.ran) if self._watch else [],
            "libraries": self._project.libraries(),
        }

    def watch_tools(self) -> dict[str, list[str]]:
        """Says which effects each can reach. It slows the program, so only plain runs ask."""
        found = tools.paying_tools(self._options["effects"])
        found = {name: effects for name, effects in found.items() if name not in self._functions}
        self._watch = tools.Watch(self._caller.loop) if found else None
        return found

    def seen(self) -> dict[str, Any]:
        return self._surroundings.seen(self._project) | {"import_s": self._import_s}

    def errors_to_try(self, raises: Sequence[str]) -> list[str]:
        return errors_to_try(self._project, raises)

    def last_error(self) -> str:
        return self._error

    def whereabouts(self) -> str:
        return whereabouts(self._caller.loop)

    def start(self, run: str, input_number: int = 0) -> State:
        """By default with the input that this worker was opened for. The function's own default
        goes before an empty input."""
        given, start = self._input(run, input_number), self._functions["start"]
        if given == {} and _takes(start, 1):
            return self._request(run, "start")
        if not _takes(start, 2):
            raise WorkflowError("--input is given, but start(run) has no second parameter for it.")
        return self._request(run, "start", given)

    def resume(self, run: str, question: str | None, answer: Any, meet: bool = False) -> State:
        """With `meet` it first passes the point "answering"."""
        assert question is not None
        self._recorder.answered.add(run)
        if meet:
            self._probe.point(run, "answering")
        self._sent(run).note_answer(question, answer)
        return self._request(run, "answer", own_id(question), answer)

    def recover(self, run: str) -> State:
        """Without a function for it, a careful client sends its last request again."""
        if "recover" in self._functions:
            return self._request(run, "recover")
        if (state := self.inspect(run)).status != "running":
            return state
        if not (answers := self._sent(run).latest_answers()):
            return self.start(run)
        for question, answer in answers[:-1]:  # rival clients each send their own
            try:
                return self._request(run, "answer", own_id(question), answer)
            except Refusal:
                continue
        return self._request(run, "answer", own_id(answers[-1][0]), answers[-1][1])

    def message(self, run: str) -> State:
        return self._request(run, "message", requests.THANKS)

    def interfere(self) -> bool:
        requests.require_one_under_way()
        return self._caller.cancel()

    def inspect(self, run: str) -> State:
        # An effect of `status` counts too. A thread that is still at work keeps its request.
        latest = requests.current()
        request = latest if latest and latest.run == run else requests.Request(run)
        try:
            with requests.serving(request):
                status = self._status(run)
        except Exception as error:
            self._error = users_traceback(error)
            raise
        if gate.has_a_doubt(self._id(run)) or (status and status.in_doubt):
            return State("in_doubt")
        if status is None:
            return State("unknown")
        if not status.questions:
            return State("finished" if status.finished else "running")
        shown = list(status.questions.values())
        detail = {"node": "", "place": "", "text": digest(self._project.salt + text_of(shown[0]))}
        fields = fields_of(shown, self._project.salt)
        return State("parked", list(status.questions), detail={**detail, "fields": fields})

    def _request(self, run: str, name: str, *args: Any) -> State:
        """An error before any effect is the program's way to refuse a request."""
        reached, token = self._probe.reached[run], _serving.set(run)
        cancellable = self._options.get("request_style") == "cancel"
        call = self._caller.call_cancellably if cancellable else self._caller.call
        with self._lock:
            self._under_way[run] += 1
        try:
            with requests.serving(requests.Request(run, texts=list(texts_in(self._input(run))))):
                call(self._functions[name], self._id(run), *args)
            unjudged = self._await_its_work()
        except Exception as error:
            self._error = users_traceback(error)
            if not cancellable:
                self._await_its_work()
            if gate.has_refused(error) or self._probe.reached[run] == reached:
                raise Refusal(error) from error
            raise
        finally:
            _serving.reset(token)
            with self._lock:
                self._under_way[run] -= 1
        self._sent(run).note_known()
        state, more = self.inspect(run), dict[str, Any]({"unjudged": unjudged} if unjudged else {})
        if name == "answer":
            more["edits"] = fields_of(args[1], self._project.salt)
        return replace(state, detail={**state.detail, **more})

    def _await_its_work(self) -> str:
        """Says why a request cannot be judged, if what it has left running does not end. The work
        of requests that overlap cannot be told apart, so the last of them waits for all of it."""
        if self._options.get("lean") or self._under_way.total() > 1:
            return ""
        if not self._caller.is_async:
            return self._background.wait()
        return str(self._caller.wait(asyncio.to_thread(self._background.wait)))

    def _status(self, run: str) -> Status | None:
        """Programs tell of a run that they do not have in many ways: by an error, as finished, or
        as empty. So until a run has been seen, it is compared with one that was never started."""
        sent, found = self._sent(run), self._outcome(self._id(run))
        is_bare = not isinstance(found, Status) or not (found.questions or found.in_doubt)
        if found and is_bare and not sent.is_known:
            never = self._outcome(f"never-started-{uuid.uuid4().hex}")
            if found == never or (isinstance(found, Exception) and type(found) is type(never)):
                return None
        if isinstance(found, Exception):
            raise found
        if found and found.questions:
            sent.note_known()
        return found

    def _outcome(self, run_id: str) -> Status | Exception | None:
        try:
            return status_of(self._caller.call(self._functions["status"], run_id))
        except Exception as error:
            return error

    def _before_write(self) -> None:
        """A store's own thread has no context, and writes for the latest request."""
        if (request := requests.current()) and self._under_way[request.run]:
            self._probe.point(request.run, writes.POINT)

    def _input(self, run: str, number: int = 0) -> Any:
        given = self._options["inputs"][number - 1] if number else self._options["input"]
        text = self._surroundings.filled(json.dumps(given))
        return json.loads(text.replace("{thread_id}", self._id(run)))

    def _id(self, run: str) -> str:
        return f"{run}-{self._project.nonce}"

    def _sent(self, run: str) -> Sent:
        return Sent(self._home, run)


def _functions_of(project: Project) -> dict[str, Callable[..., Any]]:
    with blamed(f"Importing {project.entry}"):
        module = project.load(project.entry)
    found = {}
    for name, parameters in (_NEEDED | _OPTIONAL).items():
        function, form = getattr(module, name, None), f"{name}({', '.join(parameters)})"
        counts = [len(parameters), 2] if name == "start" else [len(parameters)]
        if callable(function) and any(_takes(function, count) for count in counts):
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise WorkflowError(f"{project.entry}: {form} must return, and not yield.")
            found[name] = function
        elif name in _NEEDED and not callable(function):
            raise WorkflowError(f"{project.entry} has no function {form}.")
        elif name in _NEEDED or getattr(function, "__module__", "") == module.__name__:
            raise WorkflowError(f"{project.entry}: {name} cannot be called as {form}.")
    return found


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        signature_of(function).bind(*[None] * count)
    except (TypeError, ValueError):
        return False
    return True
