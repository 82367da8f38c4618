"""Sends a request by any API, and waits until the run asks or ends."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import httpx

from resumebench.scenarios.service.clients.protocol import (
    Api,
    Run,
    Seen,
    question_name,
    question_value,
)
from resumebench.scenarios.service.web import Refused, ServiceError, Unsettled, Web
from resumebench.scenarios.subjects.interface import State

Notes = Mapping[str, Any]

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.005, 0.2


def merged(details: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The notes for a run's next call, from the `detail` of its states so far, oldest first."""
    return {key: value for detail in details for key, value in detail.get("notes", {}).items()}


def keeping(values: Mapping[str, Any]) -> dict[str, Any]:
    """The notes by which an API finds these in `run.kept`."""
    return {f"kept {name}": value for name, value in values.items()}


def kept_in(notes: Notes) -> dict[str, Any]:
    return {key[5:]: value for key, value in notes.items() if key.startswith("kept ")}


def _pauses(limit_s: float) -> Iterator[None]:
    """Yields at once, then after ever longer pauses until the time is up."""
    until_s, pause_s = time.monotonic() + limit_s, _FIRST_PAUSE_S
    yield
    while (left_s := until_s - time.monotonic()) > 0:
        time.sleep(min(pause_s, left_s))
        pause_s = min(1.5 * pause_s, _LONGEST_PAUSE_S)
        yield


class Client:
    """Keeps nothing about a run. What later calls need is in each state's `detail["notes"]`."""

    def __init__(
        self, api: Api, web: Web, secrets: Mapping[str, str], wait_s: float, settle_s: float
    ) -> None:
        self._api, self._web, self._secrets = api, web, secrets
        self._wait_s, self._settle_s = wait_s, settle_s

    def start(self, url: str, run: str, notes: Notes | None = None) -> State:
        repeated = bool(notes and notes.get("started"))
        return self._request(url, run, notes, self._api.start, "started", repeated)

    def answer(
        self, url: str, run: str, question: str, answer: Any, notes: Notes | None = None
    ) -> State:
        def send(http: httpx.Client, known: Run) -> Seen:
            return self._api.answer(http, known, question_value(question), answer)

        note = f"answered {question}"
        repeated = bool(notes and notes.get(note))
        return self._request(url, run, notes, send, note, repeated, question)

    def recover(self, url: str, run: str, notes: Notes | None = None) -> State:
        return self._request(url, run, notes, self._api.recover, "started", repeated=False)

    def message(self, url: str, run: str, notes: Notes | None = None) -> State:
        """As after a repeat, the state from before says nothing of whether it has been acted on."""
        return self._request(url, run, notes, self._api.message, "started", repeated=True)

    def status(self, url: str, run: str, notes: Notes | None = None) -> State:
        known = self._run(run, notes)
        return _state(self._look(self._web.at(url), known), known, notes)

    def waiting(self, wait_s: float) -> "Client":
        """The same client, but for how long it polls."""
        return Client(self._api, self._web, self._secrets, wait_s, self._settle_s)

    def close(self) -> None:
        self._web.close()

    def _request(
        self,
        url: str,
        run: str,
        notes: Notes | None,
        send: Callable[[httpx.Client, Run], Seen | None],
        note: str,
        repeated: bool,
        answered: str | None = None,
    ) -> State:
        http, known = self._web.at(url), self._run(run, notes)
        if (seen := send(http, known)) is None:
            return _state(self._look(http, known), known, notes)
        if not seen.settled:
            self._web.local.polling = True
            try:
                seen = self._await(http, known, seen, answered)
                if repeated:
                    seen = self._watch(http, known, seen)
            finally:
                self._web.local.polling = False
        return _state(seen, known, notes, note)

    def _await(self, http: httpx.Client, run: Run, seen: Seen, answered: str | None) -> Seen:
        """While a queue has the answer, the run still shows the question that it is for."""
        waits = _pauses(self._wait_s)
        while not (_is_over(seen) or (seen.questions and answered not in _names(seen))):
            if next(waits, "over") == "over":
                if seen.questions:
                    break
                raise Unsettled(
                    f"the run neither asked nor finished in {self._wait_s:g} s (`wait_s`). "
                    + seen.why()
                )
            seen = self._look(http, run)
        return seen

    def _watch(self, http: httpx.Client, run: Run, before: Seen) -> Seen:
        """A repeat that was accepted may be acted on later, so the state before it says nothing."""
        for _ in _pauses(self._settle_s):
            seen = self._look(http, run)
            if (_is_over(seen), _names(seen)) != (_is_over(before), _names(before)):
                return self._await(http, run, seen, None)
        return before

    def _look(self, http: httpx.Client, run: Run) -> Seen:
        try:
            return self._api.status(http, run)
        except Refused as refusal:
            if refusal.response.status_code == httpx.codes.NOT_FOUND:
                return Seen(unknown=True, why=refusal.__str__)
            # Not a refusal of the answer that is being waited for, which the service has taken.
            raise ServiceError(f"the run cannot be read: {refusal}") from None

    def _run(self, run: str, notes: Notes | None) -> Run:
        return Run(run, kept_in(notes or {}), self._secrets)


def _is_over(seen: Seen) -> bool:
    return seen.finished or seen.in_doubt


def _names(seen: Seen) -> list[str]:
    return [question_name(question) for question in seen.questions]


def _state(seen: Seen, run: Run, before: Notes | None, note: str = "") -> State:
    # Only what is new, or a slow call would put back what another has since changed.
    notes = {k: value for k, value in keeping(run.kept).items() if (before or {}).get(k) != value}
    detail: dict[str, Any] = {"notes": notes | ({note: True} if note else {})}
    if seen.finished:
        ending = {} if seen.ending is None else {"ending": seen.ending}
        return State("finished", detail=detail | ending)
    if seen.in_doubt:
        return State("in_doubt", detail=detail | {"why": seen.why()})
    if seen.questions:
        shown = {} if seen.shown is None else {"shown": seen.shown}
        return State("parked", _names(seen), detail=detail | shown)
    return State("unknown" if seen.unknown else "running", detail=detail | {"why": seen.why()})
