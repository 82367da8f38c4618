"""A worker's own receiver, which records the effects that come by HTTP and plays the model."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from resumebench.scenarios.check.environment.senders import Sender, watch_senders
from resumebench.scenarios.check.project import Project, users_traceback
from resumebench.scenarios.check.recorder import Recorder
from resumebench.scenarios.receiver.improviser import Improviser
from resumebench.scenarios.receiver.messages import Reply, Request
from resumebench.scenarios.receiver.model import DOWN, ScriptedModel
from resumebench.scenarios.receiver.server import Mishap, Receiver
from resumebench.scenarios.subjects.interface import Probe


class Receiving:
    def __init__(
        self, options: Mapping[str, Any], probe: Probe, project: Project, recorder: Recorder
    ) -> None:
        self._routes: Sequence[str] = options["routes"]
        self._project, self._recorder = project, recorder
        self._mood: str = options.get("model_mood", "")
        self._senders: dict[int, Sender] = {}
        self._others: dict[str, None] = {}  # requests that nobody named
        self._model: ScriptedModel | None = None
        if options["model"]:
            kind = Improviser if options.get("improvise") else ScriptedModel
            self._model = kind(options["model"], lambda said: probe.tally(recorder.run, said))

    @contextlib.contextmanager
    def listening(self, alias: tuple[str, int]) -> Iterator[int]:
        """Gives its port. This process's connections to `alias` come here too."""
        receiver = Receiver(
            self._routes, self._record, self._reply, while_late=lambda r: self._sender_of(r).hurry()
        )
        with receiver.listening(alias[0]) as port:
            self._senders = watch_senders((alias[0], port), alias)
            yield port

    @property
    def script(self) -> Sequence[Any]:
        """The model's, if it was asked anything."""
        return self._model.script if self._model and self._model.was_asked else []

    def seen(self) -> dict[str, Any]:
        unvaried = sorted(self._model.unvaried) if self._model else []
        return {"requests": list(self._others), "unvaried": unvaried}

    def _sender_of(self, request: Request) -> Sender:
        return self._senders.get(request.port) or Sender()

    def _record(self, route: str, request: Request) -> Mishap | None:
        sender, name = self._sender_of(request), self._recorder.key_of(route)
        arguments = {"path": request.path, **request.fields()}
        source = self._project.place(*sender.line) if sender.line else self._project.entry
        key = request.key(name) if name else None
        try:
            sender.context.copy().run(self._recorder.received, route, key, arguments, source)
        except Exception as error:
            return Mishap.behind(error)
        return None

    def _reply(self, request: Request) -> Reply:
        returns, effect = self._recorder.returns, request.route_among(self._routes)
        route = request.route_among(returns.named) or effect
        if self._model and route not in returns.named and self._model.serves(request):
            since = self._recorder.answered if self._mood == DOWN else self._recorder.fired
            self._model.mood = self._mood if self._recorder.run in since else ""
            return self._model.reply(request)
        if not effect and (not route or request.method != "GET"):
            self._others[str(request)] = None
        if not route:
            return Reply.of({})
        try:
            return Reply.of(returns.to_request(route, request.fields()), returns.status(route))
        except Exception as error:
            return Reply.error(f"--returns for {route} failed: {users_traceback(error)}", 400)
