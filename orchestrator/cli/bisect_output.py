"""What `bisect` prints: the releases that it tried, and where each verdict changed."""

from collections.abc import Sequence

from resumebench.analysis.drawing.section import Entry, Table
from resumebench.analysis.history import group_by
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import Verdict
from resumebench.orchestrator.cli.printing import print_table, say
from resumebench.orchestrator.run.bisect import Bisection, Change, Tried


def show(search: Bisection, changes: Sequence[Change]) -> None:
    print()
    print_table(_table(search, changes))
    say(f"Tried {len(search.tried)} of {len(search.releases)} releases.")
    if left_out := search.undecided():
        say(f"Not searched: {counted(left_out, 'cell')} with no verdict at one end or both.")
    for tried in search.tried:
        undecided = (change.cell for change in changes if not tried.verdict(change.cell))
        for reason in dict.fromkeys(map(tried.why_undecided, undecided)):
            say(f"Skipped {tried.release.version}: {reason}", "yellow")
    if not search.releases[0].day:
        say(
            "Warning: each release ran with the newest companions that fit it, and not those of "
            "its day. That takes an index that gives upload times, and no --undated.",
            "yellow",
        )
    places = group_by(changes, lambda c: (c.before.release.version, c.after.release.version))
    for alike in places.values():
        _conclude(search.package, alike)


def _table(search: Bisection, changes: Sequence[Change]) -> Table:
    def verdicts(tried: Tried) -> Entry:
        found = [tried.verdict(change.cell) or "skipped" for change in changes]
        if len(set(found)) == 1:
            return Entry(found[0], tone=found[0])
        changed = sum(tried.verdict(c.cell) == c.after.verdict(c.cell) for c in changes)
        skipped = f", {found.count('skipped')} skipped" if "skipped" in found else ""
        return Entry(f"{changed} of {len(changes)} changed{skipped}")

    rows: list[list[Entry | str]] = [
        [Entry(t.release.version), str(t.release.day or ""), verdicts(t), str(t.folder)]
        for t in search.tried
    ]
    return Table([search.package, "companions of", "verdict", "run"], rows)


def _conclude(package: str, changes: Sequence[Change]) -> None:
    first = changes[0]
    before, after = first.before.release.version, first.after.release.version
    if first.skipped:
        suspects = ", ".join(tried.release.version for tried in first.skipped)
        where = f"{suspects} or {after}. Skipped releases hide which one it is"
    else:
        where = f"{after}, the release after {before}"
    say(f"\nThe verdict changed at {package} {where}.", "bold")
    for change in changes:
        old, new = change.before.rows[change.cell], change.after.rows[change.cell]
        label = new.label(change.after.axes) or new.subject
        evidence = (new if new.verdict == Verdict.VIOLATED else old).evidence
        say(f"  {label}: {old.verdict} at {before}, {new.verdict} at {after} ({evidence})")
    if others := dict.fromkeys(text for change in changes for text in _others(package, change)):
        say(f"These differ too, and may be the cause: {'; '.join(others)}.")
    print(f"Report: {first.after.folder / 'report.html'}")


def _others(package: str, change: Change) -> list[str]:
    old, new = change.before.packages_for(change.cell), change.after.packages_for(change.cell)
    return [
        f"{name} {old.get(name, 'absent')} to {new.get(name, 'absent')}"
        for name in sorted((old.keys() | new.keys()) - {package})
        if old.get(name) != new.get(name)
    ]
