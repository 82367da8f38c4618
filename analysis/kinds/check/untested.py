"""What a check has not shown, and what it saw that is no finding."""

from collections.abc import Iterator, Sequence

from resumebench.analysis.kinds.check import checker, consent, services, shown
from resumebench.analysis.kinds.check.probes import AS_SHOWN, NO_TO_ALL, Family
from resumebench.analysis.kinds.check.results import CheckRow
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.run import Manifest


def not_tested(manifest: Manifest, cells: Sequence[CheckRow]) -> Iterator[str]:
    asked = [str(probe) for probe in manifest.scenario.get("probe", ["all"])]
    if "all" not in (probe.strip().casefold() for probe in asked):
        yield f"Any probe but the control and {', '.join(asked)}, as --set probe asked."
    for cell in cells:
        if cell.verdict == Verdict.UNSUPPORTED:
            yield f"The probe {cell.probe}: {cell.evidence}."
        for trial in cell.valid if cell.family == Family.CONTROL else ():
            yield from trial.measures.get("untested", ())
    if all(cell.keys.get("explore_s") == 0 for cell in cells):
        yield "Several faults in one run. --explore 60s searches for those."
    if keys := {cell.keys.get("key") for cell in cells} - {"", None}:
        yield f"Whether the receiver drops repeats of {keys.pop()}: that is taken on your word."
    yield "Other inputs and answers, and effects that were not named."
    if any(map(services.is_service, cells)):
        return
    if all(cell.backend != "postgres" for cell in cells):
        yield "Postgres, and connections that break. --set backend=postgres tries them."
    yield "The code inside a replaced effect, with any retries there."
    yield "The service around the graph. `resumebench check service.toml` tries that."


def notes(cells: Sequence[CheckRow]) -> Iterator[str]:
    for cell in cells:
        for trial in cell.valid:
            for step, node in trial.measures.get("faulty", ()):
                yield (
                    step
                    + (f' in node "{node}"' if node else "")
                    + " is wrong in a plain run already, so no other probe "
                    "judged it. Check again when that is mended."
                )
            if cell.probe == AS_SHOWN:
                yield from shown.notes(trial)
            elif cell.probe == NO_TO_ALL:
                yield from consent.notes_on_all_noes(checker.what_counts(trial))
