"""What a check comes to, once the findings that its user has accepted are set aside."""

from collections.abc import Iterator
from pathlib import PurePath

from resumebench.analysis.history import group_by
from resumebench.analysis.kinds.check.findings import Finding, replay_hint
from resumebench.analysis.kinds.check.results import CheckSummary
from resumebench.analysis.kinds.check.rows import CheckRow
from resumebench.analysis.labels import counted
from resumebench.analysis.measures import Check
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.probes import Family
from resumebench.analysis.sites import unjudged

UNCONFINED = "With --unconfined, the code is free to reach any host and to write any file."
_MOST_DOUBTS = 5
# An accepted finding in these has kept the check from looking further.
_CUTS_SHORT = {
    Family.CONTROL: (
        "the accepted finding shows in a plain run, so the other probes could not judge that "
        "call. Mend this one first"
    ),
    Family.EXPLORE: "the search stopped at an accepted finding. Do without it until that is mended",
}


class JudgedCheck(CheckSummary):
    def add_figures(self) -> None:
        super().add_figures()
        manifest = self.run.manifest
        target = manifest.checked or PurePath(str(manifest.first_cell().get("target"))).name

        def judged(finding: Finding) -> Finding:
            name = f"{target}: {finding.id}"
            own = {"id": name, "accepted": manifest.accepted.get(name, "")}
            return finding.model_copy(update={**own, "replay_with": manifest.replay_with})

        self.findings = sorted(map(judged, self.findings), key=lambda one: bool(one.accepted))
        found = {finding.id for finding in self.findings}
        self.unmatched = [name for name in manifest.accepted if name not in found]
        # None in the folders of releases that had no confinement.
        self.unconfined: bool | None = manifest.first_cell().get("unconfined")
        verdicts = self.verdicts()
        judged_all = Verdict.HELD in verdicts and Verdict.INCONCLUSIVE not in verdicts
        self.verdict = (
            "failed" if Verdict.VIOLATED in verdicts else "passed" if judged_all else "inconclusive"
        )

    def own_warnings(self) -> list[str]:
        stale = [
            f'The accepted finding "{name}" matches nothing in this check. If it is mended, remove '
            "its entry."
            for name in self.unmatched
        ]
        return [UNCONFINED] * bool(self.unconfined) + stale

    def findings_in(self, cell: CheckRow) -> list[Finding]:
        return [finding for finding in self.findings if cell.number in finding.cells]

    def standing(self, cell: CheckRow) -> tuple[Verdict, str]:
        """The verdict that counts for the exit status, and why."""
        found = self.findings_in(cell)
        if not (found and all(finding.accepted for finding in found)):
            return cell.verdict, cell.evidence
        doubts = (unjudged(trial) or Check.of(trial).doubt for trial in cell.valid)
        if why := _CUTS_SHORT.get(cell.family) or next(filter(None, doubts), ""):
            return Verdict.INCONCLUSIVE, why
        return Verdict.HELD, f"accepted: {'; '.join(finding.accepted for finding in found)}"

    def verdicts(self) -> set[Verdict]:
        return {self.standing(cell)[0] for cell in self.cells}

    def doubts(self) -> list[str]:
        """Why probes are inconclusive, but for the reason that the conclusion gives."""
        unsure = (cell for cell in self.cells if self.standing(cell)[0] == Verdict.INCONCLUSIVE)
        reasons = group_by(unsure, lambda cell: self.standing(cell)[1].rstrip("."))
        conclusion, told = self.conclusion, []
        for why, (first, *others) in reasons.items():
            more = f" and {len(others)} more" if others else ""
            if why not in conclusion:
                told.append(f"Inconclusive in {first.probe}{more}: {why}.")
        return told[:_MOST_DOUBTS]

    def sentences(self) -> Iterator[str]:
        accepted = sum(bool(finding.accepted) for finding in self.findings)
        if not accepted or self.verdict == "failed":
            yield from super().sentences()
            if accepted:
                yield f"Not accepted: {len(self.findings) - accepted} of the findings."
            return
        target, remain = self.cells[0].target, counted(accepted, "accepted finding")
        for cell in self.cells:
            verdict, why = self.standing(cell)
            if verdict == Verdict.INCONCLUSIVE:
                yield f"{target} is inconclusive in {cell.probe}: {why.rstrip('.')}."
                yield f"It has {remain}, and no new one."
                return
        yield f"{target} has {remain}, and no new one in {counted(len(self.cells), 'probe')}."

    @property
    def arm_keys(self) -> list[str]:
        several = ["input_number"] * ("input_number" in self.axes)
        return list(dict.fromkeys([*super().arm_keys, *several]))

    @property
    def replay_hint(self) -> str:
        return replay_hint(self.run.manifest.replay_with)
