"""The claims about how long a resume takes."""

from collections.abc import Iterator

from resumebench.analysis.kinds.overhead import OverheadSummary
from resumebench.analysis.paper.claim import Claim, Incomplete, Measured, cells_of, row_of
from resumebench.analysis.run import Published
from resumebench.analysis.stats.latency import show_ms, show_ratio

_PROTOCOLS = {
    "sequential": "The saver wrapper leaves the median resume as it is",
    "concurrent": "It does so under concurrent runs too",
}


def published_ratios(published: Published, protocol: str) -> tuple[float, float]:
    row = row_of(published, "overhead", protocol=protocol)
    return float(row["least_p50_ratio"]), float(row["most_p50_ratio"])


def _overhead(summary: OverheadSummary, published: Published, protocol: str) -> Measured:
    """With remit's gate off, each cell's 95% interval meets the published range."""
    (least, most), alone = published_ratios(published, protocol), protocol == "sequential"
    cells = [c for c in cells_of(summary, gate="remit-unclaimed") if (c.concurrency == 1) == alone]
    intervals = [cell.p50.ratio_ci for cell in cells if cell.p50.ratio_ci]
    if not cells or len(intervals) < len(cells):
        raise Incomplete
    alike = all(low <= most and high >= least for low, high in intervals)
    each = "; ".join(f"{c.backend}: {show_ratio(*c.shown_ratio)}" for c in cells)
    weak = any(high - low > most - least for low, high in intervals)
    note = "Our intervals are wider than the published range, so this is a weak test." * weak
    if alone and not alike:
        added = (f"{show_ms(c.added_p50_ms)} ms to {show_ms(c.stock_p50_ms)}" for c in cells)
        note = f"It adds {' and '.join(added)}. The shorter the resume, the larger that share"
    ratios = [cell.p50.ratio for cell in cells]
    return Measured(each if alone else f"{min(ratios):.3f} to {max(ratios):.3f}", alike, note)


def _dbos(summary: OverheadSummary, published: Published) -> Measured:
    """The ratio of the two medians lies in the published range."""
    ms = {cell.framework(): cell.p50.ms for cell in cells_of(summary)}
    ratio, theirs = ms["dbos"] / ms["langgraph"], row_of(published, "further", name="dbos-latency")
    note = (
        f"DBOS takes {show_ms(ms['dbos'])} ms and LangGraph {show_ms(ms['langgraph'])} ms. On "
        "SQLite DBOS polls for the answer, and our subject for the result, each every 20 ms. "
        "That wait does not shrink on a faster machine, as LangGraph's time does."
    )
    alike = float(theirs["least"]) <= ratio <= float(theirs["most"])
    return Measured(f"{ratio:.1f} times", alike, note)


def claims(published: Published) -> Iterator[Claim]:
    for protocol, text in _PROTOCOLS.items():
        ratios = "{:.3f} to {:.3f}".format(*published_ratios(published, protocol))
        yield Claim("overhead", text, _overhead, ratios, given={"protocol": protocol})
    text = "DBOS's answer latency on SQLite, against LangGraph's"
    yield Claim("dbos-latency", text, _dbos, row="dbos-latency")
