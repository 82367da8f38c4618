"""The one worker that surrounds a service: its client, its receiver, and its way to Postgres.

Each replica has a port of the receiver and a relay to itself, so it is known which one stands at a
point. That need not be the one that was asked: a queue may lie between them.
"""

import contextlib
import dataclasses
import hashlib
import json
import re
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from resumebench.hosts.remote import activity
from resumebench.hosts.remote.faults.link import Link
from resumebench.hosts.remote.worker.probe import Probe
from resumebench.scenarios.check.words import fields_of, words_of
from resumebench.scenarios.receiver.messages import Reply, Request
from resumebench.scenarios.receiver.model import DOWN, ScriptedModel
from resumebench.scenarios.receiver.server import Mishap, Receiver
from resumebench.scenarios.service.clients import MISSING, Client, open_client, uuid_of
from resumebench.scenarios.service.clients.client import keeping, kept_in
from resumebench.scenarios.service.clients.other_arguments import WithOtherArgument
from resumebench.scenarios.service.clients.protocol import QUESTIONS_DUE, UNREPLIED
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.traffic import Traffic
from resumebench.scenarios.service.web import ServiceError, Unsettled, check_host, trust
from resumebench.scenarios.subjects.interface import Refusal, Setup, State, Unsupported

_LOOPBACK = "127.0.0.1"
_PROOF_S = 10
_LOOK_S, _MOMENT_S = 0.02, 0.25
_READY_S = _LONGEST_AFTERMATH_S = 2
_LONGEST_QUIETING_S = 10
_MOST_LISTED = 12
_DATABASE_SERVED = re.compile(r"postgres: \S+ (service_[0-9a-f]+) ")


class Front:
    def __init__(self, probe: Probe, reads_shown: bool) -> None:
        self._probe, self._reads_shown = probe, reads_shown
        self._traffic = Traffic()
        self._scope = contextlib.ExitStack()  # as long as the process
        self._reserved = contextlib.ExitStack()  # the replicas' ports
        self._links: list[Link] = []
        self._model: ScriptedModel | None = None
        self._mood = ""  # of the model, in a run that has had an effect
        self._others: dict[str, None] = {}  # requests to the receiver that are no effect
        self._seen: Counter[tuple[str, str, str]] = Counter()
        self._linger_s = self._slowest_s = 0.0  # the slowest of a plain run's requests
        self._sticks = False  # a plain run has waited in vain for an answer to be acted on
        self._questions = 0  # that a plain run asks, once that is known
        self._relays: list[Link] = []  # between the client and each replica, in one probe
        self._among_others = False  # background traffic has the service too
        self._their_effects: list[str] = []

    def surround(
        self,
        service: dict[str, Any],
        folder: str,
        allow_hosts: list[str],
        address: str,
        postgres: tuple[str, int] | None,
        salt: str,
    ) -> list[dict[str, int]]:
        """For each replica: the ports of its receiver and relay at `address`, and a free one."""
        self._salt = salt
        self._service = found = Service.model_validate(service)
        for url in found.urls:
            check_host(url, allow_hosts)
        self._client = open_client(found, Path(folder), allow_hosts, record=self._traffic.note_sent)
        self._http = httpx.Client(timeout=_READY_S, trust_env=False, verify=trust())
        ports = []
        for replica in range(1 if found.urls else found.replicas):
            late_s = max(found.recover_s, Receiver.late_s)
            receiver = Receiver(found.effect, partial(self._record, replica), self._reply, late_s)
            listening = receiver.listening(address, found.receiver_port or 0)
            ports.append({"receiver": self._scope.enter_context(listening)})
            if postgres:
                self._links.append(Link(*postgres, address, partial(self._commit, replica)))
                ports[-1]["relay"] = self._links[-1].port
            # While its replica is down, Linux deals this port to no other process. It still lets
            # a server listen there that sets SO_REUSEADDR too, as nearly all do.
            free = self._reserved.enter_context(socket.socket())
            free.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            free.bind((_LOOPBACK, 0))
            ports[-1]["port"] = free.getsockname()[1]
        if sys.platform != "linux" or not found.command:
            self.free_ports()
        self._ports = [one["port"] for one in ports]
        self._urls = list(found.urls) or [f"http://{_LOOPBACK}:{one['port']}" for one in ports]
        return ports

    def free_ports(self) -> None:
        self._reserved.close()

    def find_at(self, replica: int, url: str) -> None:
        """For one on another host."""
        self._urls[replica] = url

    def watch(self, processes: list[int], database: str) -> None:
        """The service is at rest when these and their descendants are. Postgres may be among
        them, and its processes for the databases of other deployments do not count."""

        def serves_another(pid: int) -> bool:
            served = _DATABASE_SERVED.match(activity.title(pid))
            return served is not None and served[1] != database

        self._probe.stepping.processes = processes
        self._probe.stepping.but = serves_another if database else None

    def expect(self, runs: list[str], node_ms: float, among_others: bool) -> dict[str, list[str]]:
        """Runs that a load generator will make. Says under which names, and where."""
        self._among_others = among_others
        known = [self._traffic.run(run) for run in runs]
        for run in known:
            run.effect_s = node_ms / 1000
        return {"names": [run.name for run in known], "urls": self._urls}

    def learn(self, notes: dict[str, dict[str, Any]]) -> None:
        """The load is over, and this is what its client has noted of each run."""
        for run, noted in notes.items():
            known = self._traffic.run(run)
            known.notes, known.effect_s = noted, 0

    def be_alone(self) -> int:
        """Background traffic is over. Says how many effects it has had."""
        effects, self._their_effects, self._among_others = self._their_effects, [], False
        return len(effects)

    def why_not_ready(self, replica: int) -> str:
        """Gives it a moment first. A bare connection costs a replica that is starting less of the
        processor than a request does."""
        where, until_s = httpx.URL(self._urls[replica]), time.monotonic() + _MOMENT_S
        while where.host == _LOOPBACK and where.port and time.monotonic() < until_s:
            with socket.socket() as knock:
                knock.settimeout(_MOMENT_S)
                if not knock.connect_ex((_LOOPBACK, where.port)):
                    break
            time.sleep(_LOOK_S)
        if why := self._why_not_ready(replica):
            time.sleep(_LOOK_S)
        return why

    def _why_not_ready(self, replica: int) -> str:
        url = self._urls[replica] + self._service.ready
        try:
            with self._http.stream("GET", url) as reply:
                status = reply.status_code
        except httpx.HTTPError as error:
            return f"GET {url}: {error or type(error).__name__}"
        # Few services serve "/", and any answer there shows that they are up.
        ready = status < (500 if self._service.ready == "/" else 400)
        return "" if ready else f"GET {url} gave {status}"

    def start(self, run: str, replica: int) -> State:
        again = self._traffic.run(run).notes.get("started")
        return self._request((self._impatient() if again else self._client).start, run, replica)

    def resume(
        self,
        run: str,
        question: str | None,
        answer: Any,
        replica: int,
        meet: bool = False,
        missing: bool = False,
        other_argument: int | None = None,
    ) -> State:
        known = self._traffic.run(run)
        known.has_an_answer = True
        known.notes |= keeping({QUESTIONS_DUE: self._questions, UNREPLIED: [question, answer]})
        if meet:
            self._probe.point(run, "answering")
        client = self._impatient() if answer is None or self._sticks else self._client

        def send(*request: Any) -> State:
            try:
                return client.answer(*request)
            except Unsettled as error:  # the service has taken the answer all the same
                return State("running", detail={"why": str(error)})

        sent = answer if other_argument is None else WithOtherArgument(answer, other_argument)
        state = self._request(send, run, replica, question, MISSING if missing else sent)
        edits = {"edits": fields_of(answer, self._salt)} if self._reads_shown else {}
        return dataclasses.replace(state, detail={**state.detail, **edits})

    def message(self, run: str, replica: int) -> State:
        return self._request(self._client.message, run, replica)

    def recover(self, run: str, replica: int) -> State:
        return self._request(self._client.recover, run, replica)

    def inspect(self, run: str, replica: int) -> State:
        return self._ask(self._client.status, run, replica)

    def glance(self, name: str, replica: int) -> State:
        """A read that is no call of the run's, so that its effects stay those of its requests."""
        # Where no run can be read, only its answer shows whether the server still refuses that.
        sent = kept_in(self._traffic.run(name).notes).get(UNREPLIED)
        if sent and self._service.protocol == "mcp":
            with contextlib.suppress(Refusal, ServiceError):
                self._ask(self._client.answer, name, replica, *sent)
        return self.inspect(name, replica)

    def play_model(self, script: list[Any]) -> None:
        def note_mood() -> None:
            self._traffic.latest.latest.within(self._probe.tally, f"mood {self._mood}")

        self._model = ScriptedModel(script, self._traffic.tally, on_mood=note_mood)

    def tune(
        self, mood: str, linger_s: float, slowest_s: float, sticks: bool, questions: int
    ) -> None:
        """From now on a request lasts `linger_s` longer, for effects that follow its reply."""
        self._linger_s, self._slowest_s, self._sticks = linger_s, slowest_s, sticks
        self._mood, self._questions = mood, questions

    def settle(self, quiet_s: float, since_ns: int | None = None) -> dict[str, Any]:
        """Ends a trial, once no effect has come for a while, which may have begun at `since_ns`.
        Says what was sent and received."""
        for link in self._links:
            link.swallowing, link.swallowed_ns = False, None
        self._relays = []
        self._probe.stepping.rest(_LONGEST_AFTERMATH_S)
        began_s = time.monotonic()
        since_s = since_ns / 1e9 if since_ns else began_s
        while time.monotonic() - began_s < _LONGEST_QUIETING_S:
            left_s = max(since_s, self._traffic.heard_s) + quiet_s - time.monotonic()
            if left_s <= 0:
                break
            time.sleep(left_s)
            self._probe.stepping.rest(_LONGEST_AFTERMATH_S)  # a timer that is due may lack a core
        return {"sent": self._traffic.take_sent(), "others": list(self._others)[:_MOST_LISTED]}

    def standing_at(self, point: str, replica: int) -> int:
        return self._traffic.standing_at(point, replica)

    await_stop = staticmethod(activity.await_stop)

    def forget(self, replica: int) -> None:
        """It is dead, and Postgres must hear of that even if the relay has paused its commit."""
        for link in self._links[replica : replica + 1]:
            link.drop()

    def relay_clients(self) -> None:
        self._relays = [Link(_LOOPBACK, port) for port in self._ports]

    def hang_up(self) -> int:
        return sum(relay.drop() for relay in self._relays)

    def drop_connections(self) -> int:
        if not (dropped := sum(link.drop() for link in self._links)):
            raise Unsupported("the service has no connection to Postgres during its effect")
        return dropped

    def swallow_next_commit_reply(self) -> None:
        self._links[self._traffic.last_to_act].swallowing = True

    def swallowed_at(self) -> int | None:
        return next((link.swallowed_ns for link in self._links if link.swallowed_ns), None)

    def _impatient(self) -> Client:
        """For a request that the service may rightly ignore, so that polling would be in vain."""
        service = self._service
        return self._client.waiting(min(service.wait_s, service.settle_s + 3 * self._slowest_s))

    def _request(self, send: Callable[..., State], run: str, replica: int, *more: Any) -> State:
        with self._traffic.request(run, replica) as request:
            state = self._ask(send, run, replica, *more)
            request.replied = True
            time.sleep(self._linger_s)
            if self._probe.tracing(run):
                # What follows the reply belongs to this request, however busy the machine is.
                self._probe.await_expected(run, self._service.recover_s + _PROOF_S)
                self._probe.stepping.rest(_LONGEST_AFTERMATH_S)
                self._traffic.await_steps(request)
        if self._reads_shown and state.questions and "fields" not in state.detail:
            with contextlib.suppress(ServiceError):  # a fault may have taken the replica since
                if (read := self.inspect(run, replica)).questions == state.questions:
                    return read
        return state

    def _ask(self, send: Callable[..., State], run: str, replica: int, *more: Any) -> State:
        known, relays = self._traffic.run(run), self._relays
        url = f"http://{_LOOPBACK}:{relays[replica].port}" if relays else self._urls[replica]
        state = send(url, known.name, *more, dict(known.notes))
        known.notes.update(state.detail.get("notes", {}))
        # The notes may hold a session's token, and so stay out of the history.
        detail = {"node": "", "text": "", "why": state.detail.get("why", "")}
        if self._reads_shown and "shown" in state.detail:
            detail["fields"] = fields_of(state.detail["shown"], self._salt)
        if "ending" in state.detail:  # without the run's names, so that two runs can be compared
            text = json.dumps(state.detail["ending"], sort_keys=True)
            nameless = text.replace(known.name, "").replace(uuid_of(known.name), "")
            detail["ending"] = self._hidden(nameless)
        return dataclasses.replace(state, detail=detail)

    def _record(self, replica: int, route: str, request: Request) -> Mishap | None:
        arguments = {"path": request.path, **request.fields()}
        text = json.dumps(arguments, sort_keys=True)
        digest = hashlib.sha256(f"{self._salt} {text}".encode()).hexdigest()[:12]
        named = self._traffic.run_named_in(f"{text} {list(request.headers.values())}")
        if self._among_others and not named:  # under load, each effect of ours names its run
            self._their_effects.append(route)
            self._traffic.heard_s = time.monotonic()
            return None
        key = request.key(name) if (name := self._service.key_of(route)) else None
        with self._traffic.acting(replica, route, named) as cause:
            # Two like requests are one effect made twice, unless the file says how many are due.
            self._seen[alike := (cause.run, route, digest)] += 1
            item = f"{digest} {self._seen[alike]}" if route in self._service.fires else digest
            made = {"node": "", "source": "", "arguments": digest, "named": bool(named)}
            made |= {"words": words_of(arguments, self._salt), "late": cause.replied}
            if self._reads_shown:
                made["fields"] = fields_of(request.fields(), self._salt)
            try:
                if named and named.effect_s:
                    time.sleep(named.effect_s)
                cause.within(self._probe.work)
                cause.within(self._probe.emit, route, made, item=item, key=self._hidden(key))
            except Exception as error:
                return Mishap.behind(error)
        return None

    def _hidden(self, key: Any) -> str | None:
        if key is None:
            return None
        return hashlib.sha256(f"{self._salt} {key}".encode()).hexdigest()[:16]

    def _reply(self, request: Request) -> Reply:
        if self._model and self._model.serves(request):
            run = self._traffic.latest
            is_due = run.has_an_answer if self._mood == DOWN else run.has_fired
            self._model.mood = self._mood if is_due else ""
            return self._model.reply(request)
        if not request.route_among(self._service.effect):
            self._others[str(request)] = None
        route = request.route_among(self._service.returns)
        return Reply.of(self._service.returns[route] if route else {})

    def _commit(self, replica: int, side: str, table: str) -> bool:
        """Whether the relay is to pass the commit, or its reply, on."""
        if not self._traffic.is_busy():
            return True
        with self._traffic.acting(replica, name := f"commit to {table}") as cause:
            self._traffic.note_commit(side)
            try:
                cause.within(self._probe.point, f"{side} {name}")
            except Exception as error:
                return not Mishap.behind(error)
        return True


def preload() -> None:
    trust()  # once, for every front that is forked


def open(setup: Setup, probe: Probe) -> Front:
    return Front(probe, reads_shown="crashes" in setup.options)
