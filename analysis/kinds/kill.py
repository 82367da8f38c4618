"""Kind `kill`: where it landed, what was stored by then, what recovery did, and the crash map."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median, median_high
from typing import Any, NamedTuple

from resumebench.analysis.drawing.figure_style import INK, RULE, outcome_marker, plain, wrapped
from resumebench.analysis.drawing.panels import label_rows, new_figure
from resumebench.analysis.drawing.pivot import pivot
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.history import Role, TrialHistory, group_by
from resumebench.analysis.kinds.crashes import (
    COLUMNS,
    CrashRow,
    CrashSummary,
    once_note,
    repeated_effects,
    repeats,
)
from resumebench.analysis.labels import outcomes_label, spaced
from resumebench.analysis.outcomes import GRAVITY, VIOLATIONS, Outcome
from resumebench.analysis.results import Key, count
from resumebench.analysis.stats.intervals import median_of

CONTROL, TIMED, RANDOM = "none", "timed", "random"
_PUNCTUAL_MS = 1
_LIFT = {"ahead": -0.27, "behind": 0.27}
_ROW_PX = 62
_MOST_ARMS = 24
_MOST_TIMED_DOTS = 500  # of one arm and outcome
_MOST_COMPARED_POINTS = 16
_UNEQUAL = (
    "These gates were not compared like for like: on LangGraph resumegate forces sync durability, "
    "which prevents some repeats by itself. Set durability=sync to give it to all."
)


def landing(trial: TrialHistory) -> str | None:
    """The last thing that the victim is known to have done. None in the control."""
    if not trial.faults:
        return None
    kill = trial.faults[0]
    if "point" in kill.detail:
        return str(kill.detail["point"])
    events = [(mark.at_ns, mark.name) for mark in trial.marks if mark.worker == kill.target]
    events += [(e.at_ns, f"{e.step} fired") for e in trial.emissions if e.worker == kill.target]
    events += [
        (call.ended_ns, call.state.status)
        for call in trial.calls
        if call.worker == kill.target and call.state
    ]
    return max(events, default=(0, "before any point"))[1]


def lateness_ms(trial: TrialHistory) -> list[float]:
    """How long after its planned instant a timed kill was sent."""
    return [(f.at_ns - f.planned_ns) / 1e6 for f in trial.faults if f.planned_ns is not None]


class KillRow(CrashRow):
    point, order, at_ms, recovery = Key[str](), Key[str](), Key[float | None](), Key[str]()

    def add_figures(self) -> None:
        super().add_figures()
        self.landed = Counter(place for trial in self.valid if (place := landing(trial)))
        self.lateness_p50_ms = median_of([ms for trial in self.valid for ms in lateness_ms(trial)])

    @property
    def durability_in_force(self) -> str:
        on_langgraph = self.framework() in ("langgraph", "langchain") or ":" in self.subject
        forced = on_langgraph and self.gate.startswith("resumegate")
        return "sync" if forced else str(self.keys.get("durability", "default"))

    def stored(self) -> str:
        found = spaced(" or ".join(self.found).replace("unknown", "nothing"))
        steps = ", ".join(self.durable)
        return f"{found}: {steps}" if steps and found != "finished" else found

    def place(self) -> str:
        if self.at_ms is not None:
            return f"at {self.at_ms} ms"
        if self.point == CONTROL:
            return "no kill"
        return self.point if self.order == "in_turn" else f"{self.point}, store {self.order}"


class KillSummary(CrashSummary[KillRow]):
    row, untested, within_an_arm = KillRow, "no recovery was tried", ["point", "order", "at_ms"]
    columns = {"stored": KillRow.stored, **COLUMNS}

    @staticmethod
    def tested(trial: TrialHistory) -> bool:
        """A kill that missed makes its trial void, so what remains to ask for is the recovery."""
        return bool(trial.calls_as(Role.WITNESS))

    def own_warnings(self) -> Iterator[str]:
        trials = (trial for cell in self.cells for trial in cell.recorded)
        late_ms = [late for trial in trials for late in lateness_ms(trial)]
        if late_ms and median(late_ms) > _PUNCTUAL_MS:
            yield (
                f"Timed kills came {median(late_ms):.1f} ms late at the median, so the machine was "
                "busy. Each trial records where its kill really landed."
            )

    def sentences(self) -> Iterator[str]:
        controls, kills = _controls_and_kills(self.measured)
        if not kills:
            yield from self.arm_sentences(controls, "runs with no kill")
            return
        if count([cell for cell in controls if cell.recovery == "resubmit"], Outcome.DUPLICATED):
            yield "Sending the input again repeats work with no kill at all."
        yield from self._gates_compared(kills)
        if any(cell.recovery == "continue" and cell.violating for cell in controls):
            yield "A control fails as well, so in its arm the kills are not the only cause."

    def shared_kills(self) -> list[KillRow]:
        """Those that every gate met: at one point, in one order of writes, at one durability."""
        _, kills = _controls_and_kills(self.measured)
        gates, keys = {cell.gate for cell in kills}, self.axes_but("gate", "durability")
        alike = group_by(kills, lambda c: (c.durability_in_force, *(c.keys[key] for key in keys)))
        shared: list[KillRow] = []
        for cells in alike.values():
            # A gate that forces sync meets the same kill under two settings. It counts once.
            by_gate = {c.gate: c for c in sorted(cells, key=lambda c: c.keys.get("durability", ""))}
            shared += by_gate.values() if by_gate.keys() == gates else []
        return sorted(shared, key=lambda cell: cell.number) if len(gates) > 1 else []

    def _gates_compared(self, kills: Sequence[KillRow]) -> Iterator[str]:
        shared = self.shared_kills()
        if len(shared) in (0, len(kills)):
            yield from self.arm_sentences(kills, "kills")
            by_gate = group_by(kills, lambda cell: cell.gate).values()
            if len({frozenset(c.durability_in_force for c in arm) for arm in by_gate}) > 1:
                yield _UNEQUAL
            return
        compared = [
            *self.arm_sentences(shared, "shared kills"),
            "The shared kills are those that every gate met, at equal durability.",
        ]
        whole = list(self.arm_sentences(kills, "kills in all"))
        # The headline must not be a pass if a kill that is not shared did harm.
        hides_harm = count(kills, *VIOLATIONS) and not count(shared, *VIOLATIONS)
        yield from whole + compared if hides_harm else compared + whole


def _controls_and_kills(cells: Sequence[KillRow]) -> tuple[list[KillRow], list[KillRow]]:
    return [c for c in cells if c.point == CONTROL], [c for c in cells if c.point != CONTROL]


class Dot(NamedTuple):
    x: float
    y: float
    cell: int
    outcome: Outcome
    remark: str  # what its outline stands for
    hover: Sequence[str]


def sections(summary: KillSummary) -> Iterator[Section]:
    cells = [cell for cell in summary.detailed if cell.trials]
    named = [cell for cell in cells if cell.point not in (TIMED, RANDOM)]
    if any(cell.point != CONTROL for cell in named):
        yield _map_of_points(summary, named)
    if timed := [cell for cell in cells if cell.point in (TIMED, RANDOM)]:
        yield _map_of_times(summary, timed)
    if summary.measured:
        yield from _recovery_calls(summary)
        yield from _gates_side_by_side(summary)
        yield _tally(summary)


def _shown_arms(
    summary: KillSummary, cells: Sequence[KillRow]
) -> tuple[dict[str, list[KillRow]], str]:
    arms = summary.arms(cells)
    note = f" The first {_MOST_ARMS} of {len(arms)} arms." if len(arms) > _MOST_ARMS else ""
    return dict(list(arms.items())[:_MOST_ARMS]), note + once_note(cells)


def _merged(sequences: Iterable[Sequence[str]]) -> list[str]:
    """One order for all arms' points: a new one goes after its predecessor in its own arm."""
    merged: list[str] = []
    for sequence in sorted(sequences, key=len, reverse=True):
        place = 0
        for name in sequence:
            if name not in merged:
                merged.insert(place, name)
            place = max(place, merged.index(name) + 1)
    return merged


def _remark(repeated_finished: object, dropped_attempts: object) -> str:
    if repeated_finished:
        return "finished work"
    return "the sink dropped a repeat" if dropped_attempts else ""


def _map_of_points(summary: KillSummary, cells: Sequence[KillRow]) -> Section:
    arms, note = _shown_arms(summary, cells)
    points = _merged(list(dict.fromkeys(cell.point for cell in arm)) for arm in arms.values())
    dots = [
        Dot(
            points.index(cell.point),
            row + _LIFT.get(cell.order, 0),
            cell.number,
            cell.worst,
            _remark(cell.repeated_finished, cell.dropped_attempts),
            [
                f"{cell.point}, store {spaced(cell.order)}",
                outcomes_label(cell.outcomes),
                f"stored: {cell.stored()}",
                cell.firings(),
            ],
        )
        for row, arm in enumerate(arms.values())
        for cell in arm
    ]
    figure = _draw(dots, list(arms), "", extra_px=230)
    names = ["no kill" if point == CONTROL else plain(point) for point in points]
    ticks = {"tickvals": list(range(len(points))), "ticktext": names, "tickfont_size": 11}
    figure.update_xaxes(**ticks, tickangle=-60, range=[-0.7, len(points) - 0.3])
    caption = (
        "A SIGKILL at each point of the run, then recovery in a new process. Where writes race, "
        "each order is forced: on the line they land in turn, below it only those that the point "
        "needs have landed, and above it all that could. Each mark leads to its timeline."
    )
    return Section("crash-map", "Crash map", caption + note, figure)


def _timed_dot(cell: KillRow, trial: TrialHistory, row: int) -> Dot:
    fault, found = trial.faults[0], cell.judged[trial.id][0]
    at_ms = fault.detail["at_ms"] + lateness_ms(trial)[0]
    remark = _remark(repeats(trial)[0], any(not e.applied for e in trial.emissions))
    hover = [f"{at_ms:.2f} ms, last seen: {landing(trial)}", found.evidence]
    spread = 0.14 * ((trial.rep + 2) % 5 - 2)
    return Dot(at_ms, row + spread, trial.cell, found.outcome, remark, hover)


def _map_of_times(summary: KillSummary, cells: Sequence[KillRow]) -> Section:
    arms, note = _shown_arms(summary, cells)
    dots, thinned = list[Dot](), False
    for row, arm in enumerate(arms.values()):
        kills = (
            (cell, line) for cell in arm for line in cell.recorded.lines if line.id in cell.judged
        )
        # Each outcome is thinned by itself, so that a rare one keeps all of its marks.
        for alike in group_by(kills, lambda kill: kill[0].judged[kill[1].id][0].outcome).values():
            step = math.ceil(len(alike) / _MOST_TIMED_DOTS)
            trials = ((cell, line.read()) for cell, line in alike[::step])
            dots += [_timed_dot(cell, trial, row) for cell, trial in trials if trial.faults]
            thinned |= step > 1
    figure = _draw(dots, list(arms), "ms from the run's start to the kill", extra_px=120)
    caption = "Each timed SIGKILL, at the instant when it was really sent."
    if thinned:
        caption += f" An arm shows at most {_MOST_TIMED_DOTS} kills of each outcome, taken evenly."
    return Section("timed-kills", "Crash map by time", caption + note, figure)


def _draw(dots: Sequence[Dot], arms: Sequence[str], x_title: str, extra_px: int) -> Any:
    figure, panel = new_figure(x_title, height=extra_px + _ROW_PX * len(arms))
    ordered = sorted(dots, key=lambda dot: (-GRAVITY[dot.outcome], dot.remark))
    series = group_by(ordered, lambda dot: (dot.outcome, dot.remark))
    for (outcome, remark), same in series.items():
        marker = outcome_marker(outcome, 8 if (outcome, remark) == (Outcome.ONCE, "") else 11)
        marker["symbol"] += "-open-dot" if outcome == Outcome.ONCE and remark else ""
        marker["line"] = {"color": INK, "width": 2 if remark else 0}
        name = spaced(outcome) + (f": {remark}" if remark else "")
        texts = ["<br>".join(wrapped(line, 60) for line in dot.hover if line) for dot in same]
        panel.markers(name, [dot[:3] for dot in same], marker, text=texts, hoverinfo="text")
    for row in range(1, len(arms)):
        figure.add_hline(row - 0.5, line={"color": RULE, "width": 1})
    label_rows(figure, arms, 22)
    return figure


def _recovery_calls(summary: KillSummary) -> Iterator[Section]:
    """Small runs with both recovery calls get the counts side by side."""
    cells, arms = summary.measured, summary.arms(summary.measured)
    few = len({cell.place() for cell in cells}) <= _MOST_COMPARED_POINTS and len(arms) <= 6
    if "recovery" not in summary.axes or not few:
        return
    steps = list(dict.fromkeys(step for cell in cells for step in cell.applied))

    def entry(cell: KillRow) -> Entry:
        counts = ", ".join(str(cell.applied.get(step, 0)) for step in steps)
        return Entry(counts, cell.number, cell.worst, outcomes_label(cell.outcomes))

    entries = (((c.place(),), label, entry(c)) for label, arm in arms.items() for c in arm)
    caption = (
        f"Emissions of {', '.join(steps)}, the most in any trial. To resubmit is to send the "
        "original input again; to continue is to ask the framework to go on."
    )
    table = pivot(["kill"], entries)
    yield Section("recovery-calls", "The two recovery calls", caption, table=table)


def _gates_side_by_side(summary: KillSummary) -> Iterator[Section]:
    if not (shared := summary.shared_kills()):
        return
    outcomes = [outcome for outcome in reversed(Outcome) if count(shared, outcome)]
    rows: list[list[Entry | str]] = [
        [
            label,
            *(_outcome_entry(arm, outcome) for outcome in outcomes),
            ", ".join(f"{step} in {n}" for step, n in repeated_effects(arm).most_common()),
        ]
        for label, arm in summary.arms(shared).items()
    ]
    table = Table(["arm", *map(spaced, outcomes), "what repeated"], rows)
    caption = (
        "Only the kills that every gate met: at the same point, in the same order of writes and "
        "at equal durability. A run in doubt waits for an operator."
    )
    yield Section("shared-kills", "The gates on the same kills", caption, table=table)


def _tally(summary: KillSummary) -> Section:
    _, kills = _controls_and_kills(summary.measured)
    outcomes = [outcome for outcome in reversed(Outcome) if count(kills, outcome)]

    def row(label: str, arm: Sequence[KillRow]) -> list[Entry | str]:
        controls, killed = _controls_and_kills(arm)
        times_ms = [cell.recovery_p50_ms for cell in killed if cell.recovery_p50_ms is not None]
        return [
            label,
            next((Entry(outcomes_label(c.outcomes), c.number, c.worst) for c in controls), ""),
            *(_outcome_entry(killed, outcome) for outcome in outcomes),
            str(sum(cell.dropped_attempts for cell in killed)),
            f"{median_high(times_ms):.0f} ms" if times_ms else "",
        ]

    rows = [row(*arm) for arm in summary.arms(summary.measured).items()]
    caption = (
        "Kills by outcome. These count the instants tried, not how likely a crash is to hit them, "
        "and arms may differ in their points and their durability. "
        "To repeat a step that was stored as finished is graver than to repeat one in flight. "
        "Recovery is the median time from the kill to the finished run, with the new process's "
        "start and any wait for a lease."
    )
    headers = ["arm", "no kill", *map(spaced, outcomes), "dropped by the sink", "recovery"]
    return Section("kill-tally", "What the kills cost", caption, table=Table(headers, rows))


def _outcome_entry(cells: Sequence[KillRow], outcome: Outcome) -> Entry | str:
    having = [cell for cell in cells if outcome in cell.outcomes]
    if not having:
        return "0"
    finished = sum(cell.repeated_finished for cell in having)
    note = f"{finished} of finished work" if outcome == Outcome.DUPLICATED else ""
    return Entry(str(count(having, outcome)), having[0].number, outcome, note)
