"""What a check has not shown, and what it saw that is no finding."""

from collections.abc import Iterator, Sequence

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.check import coverage
from resumebench.analysis.kinds.check.rows import CheckRow
from resumebench.analysis.measures import Check
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.probes import AS_SHOWN, NO_TO_ALL, Family
from resumebench.analysis.rules.answers import changes
from resumebench.analysis.rules.effects import refused_steps
from resumebench.analysis.rules.plain_run import has_unanswered_questions
from resumebench.analysis.rules.shown import compared, unshown
from resumebench.analysis.run import Manifest
from resumebench.analysis.sites import what_counts


def probes_asked_for(manifest: Manifest) -> dict[str, str]:
    """As they were typed, by their standard spelling."""
    return {str(p).strip().casefold(): str(p) for p in manifest.scenario.get("probe", ["all"])}


def not_tested(manifest: Manifest, cells: Sequence[CheckRow]) -> Iterator[str]:
    if "all" not in (asked := probes_asked_for(manifest)):
        yield f"Any probe but the control and {', '.join(asked.values())}, as --set probe asked."
    for cell in cells:
        if cell.verdict == Verdict.UNSUPPORTED:
            yield f"The probe {cell.probe}: {cell.evidence}."
        for trial in cell.valid if cell.probe == AS_SHOWN else ():
            if not any(compared(trial, trial.runs[0])):
                yield "Whether the shown amount is paid: no argument is named like a shown field."
        for trial in cell.valid if cell.family == Family.CONTROL else ():
            yield from Check.of(trial).untested
    if all(cell.keys.get("explore_s") == 0 for cell in cells):
        yield "Several faults in one run. --explore 60s searches for those."
    if any(e.key is not None for cell in cells for trial in cell.valid for e in trial.emissions):
        yield "Whether the receiver really drops a repeat of a key: that is taken on your word."
    if waived := {name for c in cells for trial in c.valid[:1] for name in Check.of(trial).waived}:
        yield f"What you have waived: {', '.join(sorted(waived))}."
    if idle := coverage.never_ran(cells):
        yield f"Nodes and tools that never ran: {', '.join(idle)}."
    yield "Other inputs and answers, and effects that were not named."
    if any(cell.over_http for cell in cells):
        return  # the requests went through all of that
    if all(cell.backend == "sqlite" for cell in cells):
        yield "Postgres, and connections that break. --set backend=postgres tries them."
    yield "The code inside a replaced effect, with any retries there."
    yield "The service around the code. `resumebench check service.toml` tries that."


def notes(cells: Sequence[CheckRow]) -> Iterator[str]:
    for cell, trial in ((c, t) for c in cells for t in c.valid):
        for step, node in Check.of(trial).faulty:
            call = f'{step} in node "{node}"' if node else step
            yield (
                f"{call} is wrong in a plain run already, so no other probe judged it. Check "
                "again when that is mended."
            )
        ended = (state := trial.last_state()) and state.status == "finished"
        if cell.family == Family.CONTROL and ended and has_unanswered_questions(trial):
            yield "A plain run finishes with a question unanswered. No probe said no to that one."
        if cell.probe == AS_SHOWN:
            yield from _on_what_was_shown(trial)
        elif cell.probe == NO_TO_ALL and Check.of(trial).walks_of("no"):
            yield from _on_all_noes(trial)
        elif cell.family == Family.FAULT and cell.verdict == Verdict.HELD:
            for step in refused_steps(what_counts(trial)):
                yield (
                    f"The run finishes although {step} was refused. Make sure that someone learns "
                    "of that, since an approved call has not been made."
                )


def _on_what_was_shown(trial: TrialHistory) -> Iterator[str]:
    for what, emission, explained in unshown(trial, trial.runs[0]):
        if explained:
            yield f"{emission.step} gets {what}."
    found = [change for run in trial.runs for change in changes(trial, run)]
    reported = {put.source for _, put, reached in found if reached}
    for put in (put for _, put, _ in found if put.source not in reported):
        yield (
            f'The question at {put.source or put.node} is not the same when node "{put.node}" is '
            "resumed. No word that differs was found in the arguments of an effect."
        )


def _on_all_noes(trial: TrialHistory) -> Iterator[str]:
    for call in trial.of_run(Check.of(trial).walks_of("no")[0].run).calls:
        if call.status == "failed":
            yield (
                f"The no made the workflow raise {call.error_class}. If that is not how it "
                "declines, --reject gives the answer that it expects."
            )
