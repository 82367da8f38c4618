"""The crash map: where the kill landed across, the arm down, and the outcome as a shape."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from resumebench.analysis.drawing.figure_style import INK, RULE, outcome_marker, plain, wrapped
from resumebench.analysis.drawing.panels import label_rows, new_figure
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.kinds import crashes
from resumebench.analysis.kinds.kill import judge as kill
from resumebench.analysis.kinds.kill.judge import KillRow
from resumebench.analysis.labels import outcomes_label
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.reading import Summary, count

_WITHIN_AN_ARM = ("point", "order", "at_ms")
_LIFT = {"ahead": -0.27, "behind": 0.27}
_ROW_PX = 62
_MOST_ARMS = 24
_MOST_COMPARED_POINTS = 16


class Dot(NamedTuple):
    x: float
    y: float
    cell: int
    outcome: Outcome
    remark: str  # what its outline stands for
    hover: Sequence[str]


def sections(summary: Summary[KillRow]) -> list[Section]:
    cells = [cell for cell in summary.detailed if cell.trials]
    timed = [cell for cell in cells if cell.point in (kill.TIMED, kill.RANDOM)]
    named = [cell for cell in cells if cell.point not in (kill.TIMED, kill.RANDOM)]
    found = []
    if any(cell.point != kill.CONTROL for cell in named):
        found.append(_map_of_points(summary, named))
    if timed:
        found.append(_map_of_times(summary, timed))
    if summary.measured:
        found += [*_recovery_calls(summary), _tally(summary)]
    return found


def _shown_arms(
    summary: Summary[KillRow], cells: Sequence[KillRow]
) -> tuple[dict[str, list[KillRow]], str]:
    arms = crashes.arms(summary, cells, _WITHIN_AN_ARM)
    note = f" The first {_MOST_ARMS} of {len(arms)} arms." if len(arms) > _MOST_ARMS else ""
    return dict(list(arms.items())[:_MOST_ARMS]), note + crashes.once_note(cells)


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


def _map_of_points(summary: Summary[KillRow], cells: Sequence[KillRow]) -> Section:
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
                f"{cell.point}, store {cell.order.replace('_', ' ')}",
                outcomes_label(cell.outcomes),
                f"stored: {kill.stored(cell)}",
                crashes.firings(cell),
            ],
        )
        for row, arm in enumerate(arms.values())
        for cell in arm
    ]
    figure = _draw(dots, list(arms), "", extra_px=230)
    names = ["no kill" if point == kill.CONTROL else plain(point) for point in points]
    ticks = {"tickvals": list(range(len(points))), "ticktext": names, "tickfont_size": 11}
    figure.update_xaxes(**ticks, tickangle=-60, range=[-0.7, len(points) - 0.3])
    caption = (
        "A SIGKILL at each point of the run, then recovery in a new process. Where writes race, "
        "each order is forced: on the line they land in turn, below it only those that the point "
        "needs have landed, and above it all that could. Each mark leads to its timeline."
    )
    return Section("crash-map", "Crash map", caption + note, figure)


def _timed_dot(trial: TrialHistory, row: int) -> Dot:
    fault, found = trial.faults[0], crashes.judge(trial)
    at_ms = fault.detail["at_ms"] + kill.lateness_ms(trial)[0]
    remark = _remark(crashes.repeats(trial)[0], any(not e.applied for e in trial.emissions))
    hover = [f"{at_ms:.2f} ms, last seen: {kill.landing(trial)}", found.evidence]
    spread = 0.14 * ((trial.rep + 2) % 5 - 2)
    return Dot(at_ms, row + spread, trial.cell, found.outcome, remark, hover)


def _map_of_times(summary: Summary[KillRow], cells: Sequence[KillRow]) -> Section:
    arms, note = _shown_arms(summary, cells)
    dots = [
        _timed_dot(trial, row)
        for row, arm in enumerate(arms.values())
        for cell in arm
        for trial in cell.recorded
        if trial.faults
    ]
    figure = _draw(dots, list(arms), "ms from the run's start to the kill", extra_px=120)
    caption = "Each timed SIGKILL, at the instant when it was really sent."
    return Section("timed-kills", "Crash map by time", caption + note, figure)


def _draw(dots: Sequence[Dot], arms: Sequence[str], x_title: str, extra_px: int) -> Any:
    figure, panel = new_figure(x_title, height=extra_px + _ROW_PX * len(arms))
    ordered = sorted(dots, key=lambda dot: (-list(Outcome).index(dot.outcome), dot.remark))
    series = group_by(ordered, lambda dot: (dot.outcome, dot.remark))
    for (outcome, remark), same in series.items():
        marker = outcome_marker(outcome, 8 if (outcome, remark) == (Outcome.ONCE, "") else 11)
        marker["symbol"] += "-open-dot" if outcome == Outcome.ONCE and remark else ""
        marker["line"] = {"color": INK, "width": 2 if remark else 0}
        name = outcome.replace("_", " ") + (f": {remark}" if remark else "")
        texts = ["<br>".join(wrapped(line, 60) for line in dot.hover if line) for dot in same]
        panel.markers(name, [dot[:3] for dot in same], marker, text=texts, hoverinfo="text")
    for row in range(1, len(arms)):
        figure.add_hline(row - 0.5, line={"color": RULE, "width": 1})
    label_rows(figure, arms, 22)
    return figure


def _recovery_calls(summary: Summary[KillRow]) -> list[Section]:
    """Small runs with both recovery calls get the counts side by side."""
    cells = summary.measured
    places = list(dict.fromkeys((cell.point, cell.order, cell.at_ms) for cell in cells))
    arms = crashes.arms(summary, cells, _WITHIN_AN_ARM)
    if "recovery" not in summary.axes or len(places) > _MOST_COMPARED_POINTS or len(arms) > 6:
        return []
    steps = list(dict.fromkeys(step for cell in cells for step in cell.applied))
    entries = {
        (label, cell.point, cell.order, cell.at_ms): Entry(
            ", ".join(str(cell.applied.get(step, 0)) for step in steps),
            cell.number,
            cell.worst,
            outcomes_label(cell.outcomes),
        )
        for label, arm in arms.items()
        for cell in arm
    }
    rows: list[list[Entry | str]] = [
        [_place_label(*place), *(entries.get((label, *place), "") for label in arms)]
        for place in places
    ]
    caption = (
        f"Emissions of {', '.join(steps)}, the most in any trial. To resubmit is to send the "
        "original input again; to continue is to ask the framework to go on."
    )
    table = Table(["kill", *arms], rows)
    return [Section("recovery-calls", "The two recovery calls", caption, table=table)]


def _place_label(point: str, order: str, at_ms: float | None) -> str:
    if at_ms is not None:
        return f"at {at_ms} ms"
    if point == kill.CONTROL:
        return "no kill"
    return point if order == "in_turn" else f"{point}, store {order}"


def _tally(summary: Summary[KillRow]) -> Section:
    cells = summary.measured
    kills = [cell for cell in cells if cell.point != kill.CONTROL]
    outcomes = [outcome for outcome in reversed(Outcome) if count(kills, outcome)]
    rows: list[list[Entry | str]] = []
    for label, arm in crashes.arms(summary, cells, _WITHIN_AN_ARM).items():
        controls = [cell for cell in arm if cell.point == kill.CONTROL]
        killed = [cell for cell in arm if cell.point != kill.CONTROL]
        control = [Entry(outcomes_label(c.outcomes), c.number, c.worst) for c in controls]
        times_ms = sorted(c.recovery_p50_ms for c in killed if c.recovery_p50_ms is not None)
        rows.append(
            [
                label,
                control[0] if control else "",
                *(_outcome_entry(killed, outcome) for outcome in outcomes),
                str(sum(cell.dropped_attempts for cell in killed)),
                f"{times_ms[len(times_ms) // 2]:.0f} ms" if times_ms else "",
            ]
        )
    names = [outcome.replace("_", " ") for outcome in outcomes]
    caption = (
        "Kills by outcome. These count the instants tried, not how likely a crash is to hit them. "
        "To repeat a step that the store held as finished is graver than to repeat one in flight. "
        "Recovery is the median time from the kill to the finished run, with the new process's "
        "start and any wait for a lease."
    )
    table = Table(["arm", "no kill", *names, "dropped by the sink", "recovery"], rows)
    return Section("kill-tally", "What the kills cost", caption, table=table)


def _outcome_entry(cells: Sequence[KillRow], outcome: Outcome) -> Entry | str:
    having = [cell for cell in cells if outcome in cell.outcomes]
    if not having:
        return "0"
    finished = sum(cell.repeated_finished for cell in having)
    note = f"{finished} of finished work" if outcome == Outcome.DUPLICATED else ""
    return Entry(str(count(having, outcome)), having[0].number, outcome, note)
