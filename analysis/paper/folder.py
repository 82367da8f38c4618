"""A folder made by `paper`: one run folder per experiment, and one report over them all."""

import json
from pathlib import Path

from resumebench.analysis.history import Record
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.outputs import replace_file, write_summary
from resumebench.analysis.paper import figures as paper_figures
from resumebench.analysis.paper import tables
from resumebench.analysis.paper.assessment import Assessment, ClaimStatus, assess, explanations
from resumebench.analysis.paper.claims.models import COMPANIONS, CONTRACT, ModelCheck
from resumebench.analysis.report.chapter import chapter_of
from resumebench.analysis.report.export import export
from resumebench.analysis.report.pages import write_page, write_report
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.run import FORMAT, MANIFEST, read_published, read_run
from resumebench.analysis.series import SeriesIndex
from resumebench.analysis.summary import summarize

CLAIMS = "claims.json"


class Index(SeriesIndex):
    command = "paper"

    quick: bool
    model: ModelCheck | None = None
    companions: ModelCheck | None = None

    @property
    def models(self) -> dict[str, ModelCheck]:
        found = {CONTRACT: self.model, COMPANIONS: self.companions}
        return {name: model for name, model in found.items() if model}


class PaperSummary(Record):
    """What claims.json holds, but for the warnings."""

    format: int = FORMAT
    finding: str
    claims: list[Assessment]
    explanations: list[Assessment]  # ours, of the differences. They are not counted as claims.
    warnings: list[str]


def derive_paper(folder: Path) -> PaperSummary:
    """Judge every run in the folder, hold the results against the claims, and write it all."""
    index, published = Index.read(folder), read_published(folder)
    chapters = []
    for name in index.experiments:
        if (folder / name / MANIFEST).exists() and (run := read_run(folder / name)).history:
            summary = summarize(run)
            write_summary(folder / name, summary)
            write_report(folder / name, summary)
            first = paper_figures.overlays(name, summary, published)
            chapters.append(chapter_of(summary, name, first))
    summaries = {chapter.folder: chapter.summary for chapter in chapters}
    complete = {name: s for name, s in summaries.items() if _is_complete(s)}
    results = {**complete, **index.models}
    claims = list(assess(published, results, index.missing))
    explained = list(assess(published, results, index.missing, explanations(published)))
    sections = [
        tables.claims_table(claims),
        tables.explanations_table(explained),
        tables.pairs(complete, published),
        tables.beyond(summaries),
        *(tables.fault_matrix(name, model, published) for name, model in index.models.items()),
    ]
    overview = [section for section in sections if section]
    told = _conclusion(claims, index.quick)
    write_page(folder / "report.html", "paper", told, chapters, overview)
    parts = {f"{c.folder}-{part.name}": part for c in chapters for part in c.sections}
    problem = export(folder, {part.name: part for part in overview} | parts)
    warnings = [problem] if problem else []
    result = PaperSummary(finding=told, claims=claims, explanations=explained, warnings=warnings)
    written = result.model_dump(exclude={"warnings"})
    replace_file(folder / CLAIMS, json.dumps(written, indent=1) + "\n")
    return result


def _is_complete(summary: Summary[Row]) -> bool:
    """A cell with some of its trials would be held against a rule that was made for all."""
    runnable = [cell for cell in summary.cells if cell.verdict != Verdict.UNSUPPORTED]
    return all(cell.trials in (0, summary.run.manifest.reps) for cell in runnable)


def _conclusion(claims: list[Assessment], quick: bool) -> str:
    alike, differ, not_run = (sum(c.result == status for c in claims) for status in ClaimStatus)
    told = f"{alike} of {len(claims)} claims of the paper were reproduced here"
    told += f", {differ} came out differently" if differ else ""
    told += f", {not_run} not run." if not_run else "."
    if quick:
        told += " This was a quick run, with too few repetitions for the rules to be fair."
    return told
