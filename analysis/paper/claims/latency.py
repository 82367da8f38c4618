"""The claims about how long a resume takes."""

from collections.abc import Iterator

from resumebench.analysis.kinds.conformance.results import framework_of
from resumebench.analysis.kinds.overhead import OverheadRow
from resumebench.analysis.paper.claims.claim import (
    Claim,
    Incomplete,
    Measured,
    cells_of,
    figures_of,
    further,
    row_of,
)
from resumebench.analysis.results import Summary
from resumebench.analysis.run import Published
from resumebench.analysis.stats.latency import show_ms, show_ratio


def _overhead(published: Published, protocol: str, text: str) -> Claim:
    row, alone = row_of(published, "overhead", protocol=protocol), protocol == "sequential"
    least, most = float(row["least_p50_ratio"]), float(row["most_p50_ratio"])

    def ours(summary: Summary[OverheadRow], published: Published) -> Measured:
        unclaimed = cells_of(summary, gate="remit-unclaimed")
        cells = [cell for cell in unclaimed if (cell.concurrency == 1) == alone]
        intervals = [cell.p50.ratio_ci for cell in cells if cell.p50.ratio_ci]
        if not cells or len(intervals) < len(cells):
            raise Incomplete
        alike = all(low <= most and high >= least for low, high in intervals)
        each = "; ".join(f"{c.backend}: {show_ratio(*c.shown_ratio)}" for c in cells)
        note = ""
        if any(high - low > most - least for low, high in intervals):
            note = "Our intervals are wider than the published range, so this is a weak test."
        ratios = [cell.p50.ratio for cell in cells]
        return Measured(each if alone else f"{min(ratios):.3f} to {max(ratios):.3f}", alike, note)

    rule = "With remit's gate off, each cell's 95% interval meets the published range."
    return Claim("overhead", text, rule, f"{least:.3f} to {most:.3f}", ours)


def _dbos(summary: Summary[OverheadRow], published: Published) -> Measured:
    ms = {framework_of(cell.subject): cell.p50.ms for cell in cells_of(summary)}
    ratio, theirs = ms["dbos"] / ms["langgraph"], figures_of(published, "dbos-latency")
    note = (
        f"DBOS takes {show_ms(ms['dbos'])} ms and LangGraph {show_ms(ms['langgraph'])} ms. On "
        "SQLite DBOS polls for the answer, and our subject for the result, each every 20 ms. "
        "That wait does not shrink on a faster machine, as LangGraph's time does."
    )
    alike = float(theirs["least"]) <= ratio <= float(theirs["most"])
    return Measured(f"{ratio:.1f} times", alike, note)


def claims(published: Published) -> Iterator[Claim]:
    yield _overhead(published, "sequential", "The saver wrapper leaves the median resume as it is")
    yield _overhead(published, "concurrent", "It does so under concurrent runs too")
    yield from further(
        published,
        "dbos-latency",
        "dbos-latency",
        "DBOS's answer latency on SQLite, against LangGraph's",
        "The ratio of the two medians lies in the published range.",
        _dbos,
    )
