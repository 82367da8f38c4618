"""Kind `upgrade`: whether the parked run came through, and if not, whether anybody was told."""

from collections.abc import Iterator, Sequence

from resumebench.analysis.drawing.pivot import pivot
from resumebench.analysis.drawing.section import Entry, Section
from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.labels import counted, spaced
from resumebench.analysis.measures import Upgrade
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.results import Key, Row, Summary, grouped
from resumebench.analysis.rules.rule import Judgement

_LONGEST_ERROR = 160
_CAPTION = (
    "An upgrade parks under the old release and resumes under the new; a rollback does the "
    "reverse. A loud failure gave the caller an error, and a silent one gave none."
)


def _first_error(trial: TrialHistory) -> str | None:
    """What the resuming release said, if it complained at all."""
    errors = [Upgrade.of(trial).open_error, *(call.error for call in trial.unhappy_calls())]
    return next((" ".join(error.split())[:_LONGEST_ERROR] for error in errors if error), None)


class UpgradeRow(Row):
    change, direction = Key[str](), Key[str]()

    def add_figures(self) -> None:
        errors = list(map(_first_error, self.violating))
        self.failure = None if not errors else "loud" if all(errors) else "silent"
        self.error = next(filter(None, map(_first_error, self.valid)), None)
        self.emissions = [len(trial.approved_emissions()) for trial in self.valid]


class UpgradeSummary(Summary[UpgradeRow]):
    row, untested, timed = UpgradeRow, "the other release never tried to resume", False
    columns = {"failure": lambda cell: cell.failure or ""}

    @staticmethod
    def tested(trial: TrialHistory) -> bool:
        return bool(trial.calls_as(Role.RESUMER))

    @staticmethod
    def evidence(trial: TrialHistory, found: list[Judgement]) -> str:
        told, error = found[0].evidence, _first_error(trial) or "no error"
        return f"{told}; {error}" if found[0].outcome in VIOLATIONS and error not in told else told

    def sentences(self) -> Iterator[str]:
        pairs = grouped(self.measured, ["subject", "upgrade_to"])
        for (old, new), cells in pairs.items():
            yield from _sentences(
                f"For {_title(old, new)}, the" if len(pairs) > 1 else "The", cells
            )


def _title(old: str, new: str) -> str:
    return f"{old}, with its version unchanged" if new == "same" else f"{old} to {new}"


def _sentences(opening: str, cells: Sequence[UpgradeRow]) -> Iterator[str]:
    loud, silent = ([c.change for c in cells if c.failure == how] for how in ("loud", "silent"))
    sound = len(cells) - len(loud) - len(silent)
    yield f"{opening} parked run came through in {sound} of {counted(len(cells), 'case')}."
    if loud:
        yield f"{len(loud)} failed with an error."
    if silent:
        changes = ", ".join(dict.fromkeys(silent))
        yield f"{len(silent)} went wrong with no error at all (change: {changes})."


def sections(summary: UpgradeSummary) -> Iterator[Section]:
    """Each change against both directions."""
    others = summary.axes_but("subject", "upgrade_to", "change", "direction")
    arms = grouped(summary.detailed, ["subject", "upgrade_to", *others])
    for number, ((old, new, *_), cells) in enumerate(arms.items(), 1):
        title = _title(old, new)
        title += f" ({cells[0].label(others)})" if others else ""
        table = pivot(["change"], (((c.change,), c.direction, _entry(c)) for c in cells))
        yield Section(f"upgrade-{number}", title, _CAPTION * (number == len(arms)), table=table)


def _entry(cell: UpgradeRow) -> Entry:
    text = cell.verdict.value
    if cell.failure:
        text = f"{cell.failure}: {cell.worst.replace('property_violated', 'wrong type')}"
    note = "" if cell.verdict == "held" else cell.evidence
    return Entry(spaced(text), cell.number, cell.verdict, note)
