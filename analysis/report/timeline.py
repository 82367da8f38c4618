"""A trial as a list of events in order of time, for the report to draw and `replay` to print."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from resumebench.analysis.history import Call, TrialHistory
from resumebench.analysis.sites import has_a_caller

_MOST_CHARACTERS = 300


class Event(NamedTuple):
    at_ms: float  # since the first event
    until_ms: float | None  # when a call returned
    lane: str
    sort: str  # a call's status, or: emission, repeat, absorbed, fault, point
    what: str
    result: str = ""
    run: str = ""


class Timeline(NamedTuple):
    events: list[Event]
    left_out: int = 0


def timeline_of(trial: TrialHistory, most_events: int) -> Timeline:
    events = sorted(_events(trial), key=lambda event: event.at_ms)
    kept = events if len(events) <= most_events else _most_telling(events, most_events)
    zero_ms = kept[0].at_ms if kept else 0
    shifted = [
        event._replace(
            at_ms=round(event.at_ms - zero_ms, 2),
            until_ms=None if event.until_ms is None else round(event.until_ms - zero_ms, 2),
        )
        for event in kept
    ]
    return Timeline(shifted, len(events) - len(kept))


def _events(trial: TrialHistory) -> Iterator[Event]:
    lanes = _lanes(trial)
    by_worker = {call.worker: lanes[call.id] for call in reversed(trial.calls)}
    runs = {call.id: call.run for call in trial.calls}

    def lane(worker: str, call: int | None = None) -> str:
        return lanes[call] if call in lanes else by_worker.get(worker, worker)

    for call in trial.calls:
        what = call.method + (f" {_json(call.args['answer'])}" if "answer" in call.args else "")
        began_ms, ended_ms = call.began_ns / 1e6, call.ended_ns / 1e6
        yield Event(began_ms, ended_ms, lanes[call.id], call.status, what, _result(call), call.run)
    fired: Counter[Any] = Counter()
    for emission in sorted(trial.emissions, key=lambda emission: emission.at_ns):
        fired[emission.effect] += emission.applied
        count = fired[emission.effect]
        sort, result = ("repeat", f"firing {count}") if count > 1 else ("emission", "")
        if not emission.applied:
            sort, result = "absorbed", "the receiver had seen its key"
        what = " ".join(filter(None, ["fires", emission.step, emission.item]))
        what += f" on branch {emission.branch}" if emission.branch else ""
        if emission.answer is not None and not has_a_caller(emission):
            what += f" with {_json(emission.answer)}"
        where = lane(emission.worker, emission.call)
        yield Event(emission.at_ns / 1e6, None, where, sort, _cut(what), result, emission.run)
    for mark in trial.marks:
        run = "" if mark.call is None else runs.get(mark.call, "")
        where = lane(mark.worker, mark.call)
        yield Event(mark.at_ns / 1e6, None, where, "point", _cut(f"passes {mark.name}"), "", run)
    for fault in trial.faults:
        detail = _cut(", ".join(f"{key} {value}" for key, value in fault.detail.items()))
        where = lane(fault.target or "faults")
        yield Event(fault.at_ns / 1e6, None, where, "fault", fault.name, detail)


def _lanes(trial: TrialHistory) -> dict[int, str]:
    """Each call's lane. Calls that overlap in one worker or replica get a lane each."""
    several_hosts = len({call.host for call in trial.calls}) > 1
    has_replicas = any("replica" in call.args for call in trial.calls)
    busy_until: dict[str, list[int]] = {}
    lanes = {}
    for call in sorted(trial.calls, key=lambda call: call.began_ns):
        replica = call.args.get("replica")
        other = "client" if has_replicas else call.worker
        name = f"replica {replica + 1}" if isinstance(replica, int) else other
        ends = busy_until.setdefault(name, [])
        place = next((n for n, end in enumerate(ends) if end <= call.began_ns), len(ends))
        ends[place : place + 1] = [call.ended_ns]
        thread = f", {'thread' if replica is None else 'request'} {place + 1}" if place else ""
        lanes[call.id] = name + thread + (f" on {call.host}" if several_hosts else "")
    return lanes


def _result(call: Call) -> str:
    if call.status != "ok":
        return _cut(f"{call.status}: {call.error}" if call.error else call.status)
    return call.state.status.replace("_", " ") if call.state else "ok"


def _most_telling(events: list[Event], most: int) -> list[Event]:
    """Faults first, then whole runs, those that went wrong before the others; points last."""
    repeated = {event.run for event in events if event.sort == "repeat"}
    troubled = {event.run for event in events if event.sort in ("failed", "died", "unanswered")}
    began = {event.run: event.at_ms for event in reversed(events)}

    def rank(event: Event) -> tuple[bool, bool, bool, float, bool]:
        run = event.run
        point = event.sort == "point"
        return event.sort != "fault", run not in repeated, run not in troubled, began[run], point

    return sorted(sorted(events, key=rank)[:most], key=lambda event: event.at_ms)


def _json(value: Any) -> str:
    return _cut(json.dumps(value, ensure_ascii=False), 40)


def _cut(text: str, most: int = _MOST_CHARACTERS) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
