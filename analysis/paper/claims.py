"""The paper's claims, each with the rule that decides whether a run has reproduced it.

The rules are fixed here, ahead of any run. They compare summaries, and change no verdict.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from resumebench.analysis.kinds.conformance.judge import compared, framework_of
from resumebench.analysis.reading import Row, Summary, grouped, measured
from resumebench.analysis.run import Published
from resumebench.analysis.stats.latency import show_ratio
from resumebench.analysis.stats.window_model import offsets_ms

REPRODUCED, DIFFERS, NOT_RUN = "reproduced", "differs", "not run"
CONTRACT = "contract"  # the model check, which is no run folder

_RACE_KEYS = ("backend", "racers", "jitter_ms", "node_ms")
_SATURATED = 0.95


class Found(NamedTuple):
    measured: str
    reproduced: bool
    note: str = ""


class Incomplete(Exception):
    """The run lacks a cell that the claim is about."""


@dataclass(frozen=True)
class Claim:
    experiment: str
    text: str
    rule: str
    published: Callable[[Published], str]
    measure: Callable[[Summary, Published], Found]


def _cells(summary: Summary, **keys: object) -> list[Row]:
    wanted = [cell for cell in summary["cells"] if keys.items() <= cell.items()]
    if not wanted or any(cell["trials"] == cell["outcomes"].get("void", 0) for cell in wanted):
        raise Incomplete
    return wanted


def race_rows(published: Published, table: str) -> list[Row]:
    """A published race table, in the shape of our cells."""
    return [
        {key: text if key == "backend" else float(text) for key, text in row.items()}
        for row in published[table]
    ]


def paired(cells: Sequence[Row], rows: Sequence[Row]) -> list[tuple[Row, Row]]:
    theirs = grouped(rows, _RACE_KEYS)
    return [(ours[0], theirs[key][0]) for key, ours in grouped(cells, _RACE_KEYS).items()]


def published_window_ms(published: Published) -> int:
    """The empty node's window that best explains the published counts, given their offsets."""
    rows = [row for table in ("race", "dose-response") for row in race_rows(published, table)]
    gaps_ms = [_gaps_beyond_node_ms(row) for row in rows]

    def misfit(window_ms: int) -> float:
        return fmean(
            abs(fmean(gap <= window_ms for gap in gaps) - row["saturation"])
            for row, gaps in zip(rows, gaps_ms, strict=True)
        )

    return min(range(1, 100), key=misfit)


def _gaps_beyond_node_ms(row: Row) -> list[float]:
    trials = [
        offsets_ms(0, r, int(row["racers"]), row["jitter_ms"]) for r in range(int(row["reps"]))
    ]
    return [at_ms - min(offsets) - row["node_ms"] for offsets in trials for at_ms in offsets]


def _window_note(summary: Summary, published: Published) -> str:
    windows = [model["base_window_ms"] for model in summary["models"]]
    errors = [
        abs(cell["model_saturation"] - cell["saturation"])
        for cell in measured(summary)
        if cell["model_saturation"] is not None
    ]
    if not windows:
        return ""
    return (
        f"With an empty node the window here is about {median(windows):.0f} ms; the published "
        f"counts imply about {published_window_ms(published)} ms there. Given this machine's "
        f"window, the model is within {fmean(errors):.2f} of the measured saturation on average."
    )


def _duplicating(rows: Sequence[Row]) -> str:
    return f"{sum(row['mean_emissions'] > 1 for row in rows)} of {len(rows)} cells"


def _every_cell_duplicates(summary: Summary, published: Published) -> Found:
    cells = _cells(summary)
    everywhere = all(cell["mean_emissions"] > 1 for cell in cells)
    return Found(
        _duplicating(cells), everywhere, "" if everywhere else _window_note(summary, published)
    )


def _saturations(rows: Sequence[Row]) -> str:
    values = [row["saturation"] for row in rows]
    return f"{values.count(1)} of {len(values)} cells at 1.0; the least {min(values):.3f}"


def _every_racer_fires(summary: Summary, published: Published) -> Found:
    cells = _cells(summary)
    late_ms = max(cell["lateness_max_ms"] for cell in cells)
    note = f"{_window_note(summary, published)} Racers waited up to {late_ms:.0f} ms for a core."
    return Found(_saturations(cells), min(cell["saturation"] for cell in cells) >= 0.9, note)


def _widest(rows: Sequence[Row]) -> list[float]:
    """By node time: the widest jitter at which every backend is saturated, or -1 if none is."""
    return [
        max(
            (
                jitter_ms
                for (jitter_ms,), same in grouped(node, ["jitter_ms"]).items()
                if all(row["saturation"] >= _SATURATED for row in same)
            ),
            default=-1,
        )
        for _, node in sorted(grouped(rows, ["node_ms"]).items())
    ]


def _widest_text(rows: Sequence[Row]) -> str:
    return ", ".join("none" if ms < 0 else f"{ms:g} ms" for ms in _widest(rows))


def _wider_with_node_time(summary: Summary, published: Published) -> Found:
    cells = _cells(summary)
    alike = _widest(cells) == _widest(race_rows(published, "dose-response"))
    return Found(_widest_text(cells), alike, "" if alike else _window_note(summary, published))


def _working_rows(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row["node_ms"]]


def _same_dose_response(summary: Summary, published: Published) -> Found:
    pairs = paired(_working_rows(_cells(summary)), race_rows(published, "dose-response"))
    gaps = [abs(ours["saturation"] - theirs["saturation"]) for ours, theirs in pairs]
    mean = fmean(ours["saturation"] for ours, _ in pairs)
    text = f"mean saturation {mean:.3f}; the widest gap to a published cell {max(gaps):.3f}"
    return Found(text, max(gaps) <= 0.05 + 1e-9)


def _slope_is_one(summary: Summary, published: Published) -> Found:
    _cells(summary)
    if not (fits := summary["fits"]):
        return Found("no window was found", False)
    text = "; ".join(
        f"{fit['arm']['backend']}: {fit['slope']:.3f} × node {fit['intercept']:+.1f} ms"
        for fit in fits
    )
    return Found(text, all(abs(fit["slope"] - 1) <= 0.05 for fit in fits))


def _row(published: Published, table: str, **keys: str) -> Mapping[str, str]:
    return next(row for row in published[table] if keys.items() <= row.items())


def _cross_host(gate: str, text: str) -> Claim:
    def theirs(published: Published) -> str:
        row = _row(published, "cross-host", gate=gate)
        return f"{row['emissions']} in {row['reps_with_that_many']} of {row['reps']}"

    def ours(summary: Summary, published: Published) -> Found:
        [cell] = _cells(summary, gate=gate)
        count, trials = int(_row(published, "cross-host", gate=gate)["emissions"]), cell["trials"]
        hits, met = cell["emissions"].count(count), cell["overlapped_trials"]
        return Found(f"{count} in {hits} of {trials}; {met} overlapped", hits == met == trials)

    rule = "The same count in every repetition, and the racers overlap in each."
    return Claim("cross-host", text, rule, theirs, ours)


def _kill(recovery: str, text: str) -> Claim:
    def theirs(published: Published) -> str:
        row = _row(published, "kill", recovery=recovery)
        return f"{row['step']} ×{row['emissions']}"

    def ours(summary: Summary, published: Published) -> Found:
        row = _row(published, "kill", recovery=recovery)
        killed, control = (
            _cells(summary, recovery=recovery, point=point)[0] for point in (row["point"], "none")
        )
        step = row["step"]
        note = f"With no kill at all, the same call gives {step} ×{control['applied'][step]}."
        alike = killed["applied"][step] == int(row["emissions"]) and len(killed["outcomes"]) == 1
        return Found(f"{step} ×{killed['applied'][step]}", alike, note)

    return Claim("kill", text, "The same count in every repetition.", theirs, ours)


def _overhead(protocol: str, text: str) -> Claim:
    def bounds(published: Published) -> tuple[float, float]:
        row = _row(published, "overhead", protocol=protocol)
        return float(row["least_p50_ratio"]), float(row["most_p50_ratio"])

    def ours(summary: Summary, published: Published) -> Found:
        def chosen(gate: str) -> list[Row]:
            alone = protocol == "sequential"
            return [c for c in _cells(summary, gate=gate) if (c["concurrency"] == 1) == alone]

        def span(gate: str) -> str:
            ratios = [cell["p50_ratio"] for cell in chosen(gate)]
            return f"{min(ratios):.3f} to {max(ratios):.3f}"

        (least, most), cells = bounds(published), chosen("remit-unclaimed")
        if not cells or not all(cell["p50_ratio_ci"] for cell in cells):
            raise Incomplete
        alike = all(c["p50_ratio_ci"][0] <= most and c["p50_ratio_ci"][1] >= least for c in cells)
        shown = span("remit-unclaimed")
        if protocol == "sequential":
            shown = "; ".join(
                f"{c['backend']}: {show_ratio(c['p50_ratio'], c['p50_ratio_ci'])}" for c in cells
            )
        note = (
            f"With its gate on, remit gives {span('remit')}, and resumegate {span('resumegate')}."
        )
        if any(c["p50_ratio_ci"][1] - c["p50_ratio_ci"][0] > most - least for c in cells):
            note += " Our intervals are wider than the published range, so this is a weak test."
        return Found(shown, alike, note)

    rule = "With remit's gate off, each cell's 95% interval meets the published range."
    return Claim("overhead", text, rule, lambda p: "{:.3f} to {:.3f}".format(*bounds(p)), ours)


def _conformance(framework: str) -> Claim:
    def rows(published: Published) -> list[dict[str, str]]:
        return [row for row in published["conformance"] if row["subject"] == framework]

    def tally(verdicts: Sequence[str]) -> str:
        return ", ".join(f"{verdicts.count(name)} {name}" for name in sorted(set(verdicts)))

    def ours(summary: Summary, published: Published) -> Found:
        cells = [cell for cell in compared(summary) if framework_of(cell["subject"]) == framework]
        if len(cells) < len(rows(published)):
            raise Incomplete
        others = [cell for cell in cells if cell["verdict"] != cell["paper_verdict"]]
        note = " ".join(
            f"{c['property']} ({c['probe']}) is {c['verdict']}: {c['evidence']}." for c in others
        )
        return Found(tally([cell["verdict"] for cell in cells]), not others, note)

    return Claim(
        "conformance",
        f"The verdicts on {framework}",
        "Each probe that stands for a published verdict gives that verdict.",
        lambda published: tally([row["verdict"] for row in rows(published)]),
        ours,
    )


def _same_fault_matrix(model: Summary, published: Published) -> Found:
    theirs = {row["fault"]: set(row["breaks"].split()) for row in published[CONTRACT]}
    ours = {check["title"]: set(check["violated"]) for check in model["checks"]}
    alike = sum(ours.get(fault) == broken for fault, broken in theirs.items())
    note = "Ours is written from a description of the paper's model, and checked at a small bound."
    return Found(f"{alike} of {len(theirs)} rows alike", alike == len(theirs), note)


def claims(published: Published) -> Iterator[Claim]:
    yield Claim(
        "race",
        "Racing resumes fire the effect more than once",
        "Every cell has a duplicate.",
        lambda p: _duplicating(race_rows(p, "race")),
        _every_cell_duplicates,
    )
    yield Claim(
        "race",
        "Nearly every racer fires, even with an empty node",
        "No cell's saturation is below 0.9.",
        lambda p: _saturations(race_rows(p, "race")),
        _every_racer_fires,
    )
    yield Claim(
        "dose-response",
        "A slower node stays saturated under wider jitter",
        f"At each node time, the same widest jitter with saturation of {_SATURATED} or more.",
        lambda p: _widest_text(race_rows(p, "dose-response")),
        _wider_with_node_time,
    )
    yield Claim(
        "dose-response",
        "The dose-response of a node that takes time",
        "Each cell with a node time above 0 is within 0.05 of its published saturation.",
        lambda p: "mean saturation {:.3f}".format(
            fmean(row["saturation"] for row in _working_rows(race_rows(p, "dose-response")))
        ),
        _same_dose_response,
    )
    yield Claim(
        "window",
        "The window grows with the node's own time",
        "The fitted slope is within 5% of 1 on each backend.",
        lambda p: "inferred from three node times",
        _slope_is_one,
    )
    yield _cross_host("none", "Two hosts that resume one approval both pay")
    yield _cross_host("remit", "Behind the paper's gate, only one host pays")
    yield _kill("resubmit", "After a SIGKILL, sending the input again repeats finished work")
    yield _kill("continue", "After a SIGKILL, invoke(None) does not")
    yield _overhead("sequential", "The saver wrapper leaves the median resume as it is")
    yield _overhead("concurrent", "It does so under concurrent runs too")
    yield from map(_conformance, dict.fromkeys(r["subject"] for r in published["conformance"]))
    yield Claim(
        CONTRACT,
        "The contract holds in the model, and each fault breaks what it should",
        "Without a fault and with each of six, exactly the published properties break.",
        lambda p: f"{len(p[CONTRACT])} rows",
        _same_fault_matrix,
    )


def assess(
    published: Published, summaries: Mapping[str, Summary], missing: Mapping[str, str]
) -> list[Row]:
    """One row per claim. `missing` says why an experiment has no summary, or only part of one."""
    rows = []
    for claim in claims(published):
        result, shown = NOT_RUN, ""
        note = missing.get(claim.experiment, "some of its cells have no result")
        try:
            if claim.experiment in summaries:
                shown, alike, note = claim.measure(summaries[claim.experiment], published)
                result = REPRODUCED if alike else DIFFERS
        except Incomplete:
            pass
        rows.append(
            {
                "experiment": claim.experiment,
                "claim": claim.text,
                "published": claim.published(published),
                "measured": shown,
                "result": result,
                "rule": claim.rule,
                "note": note.strip(),
            }
        )
    return rows
