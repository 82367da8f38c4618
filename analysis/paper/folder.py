"""A folder made by `paper`: one run folder per experiment, and one report over them all."""

from collections.abc import Mapping
from pathlib import Path

from resumebench.analysis.history import Record
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.outputs import json_text, replace_file
from resumebench.analysis.paper import figures, tables
from resumebench.analysis.paper.claim import Assessment, assess
from resumebench.analysis.paper.claims import conformance, kills, latency, models, probes, races
from resumebench.analysis.report.chapter import Chapter
from resumebench.analysis.report.export import export
from resumebench.analysis.report.pages import write_page
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.run import FORMAT, Published, read_published
from resumebench.analysis.series import SeriesIndex


class Index(SeriesIndex):
    command = "paper"

    quick: bool
    model: models.ModelCheck | None = None
    companions: models.ModelCheck | None = None

    @property
    def checks(self) -> dict[str, models.ModelCheck]:
        found = {models.CONTRACT: self.model, models.COMPANIONS: self.companions}
        return {name: model for name, model in found.items() if model}


class PaperSummary(Record):
    """What claims.json has, but for the warnings."""

    format: int = FORMAT
    finding: str
    claims: list[Assessment]
    explanations: list[Assessment]  # ours, of the differences. They are not counted as claims.
    warnings: list[str]


def assess_all(
    published: Published, results: Mapping[str, object], missing: Mapping[str, str]
) -> tuple[list[Assessment], list[Assessment]]:
    """The paper's claims, and our own accounts of why one differs, each put to a test."""
    topics = races, kills, latency, conformance, probes, models
    claims = [claim for topic in topics for claim in topic.claims(published)]
    ours = races.explanation(published), probes.explanation()
    known = published, results, {**missing, probes.LIVE_MODELS: probes.NO_LIVE_MODELS}
    return list(assess(claims, *known)), list(assess(ours, *known))


def derive_paper(folder: Path, inches: float | None = None) -> PaperSummary:
    """Judge every run in the folder, set the results against the claims, and write it all."""
    index, published = Index.read(folder), read_published(folder)
    summaries = {name: s for name, s in index.derive_runs(folder).items() if s.run.history}
    chapters = [Chapter(s, n, figures.overlays(n, s, published)) for n, s in summaries.items()]
    complete = {name: summary for name, summary in summaries.items() if _is_complete(summary)}
    claims, explained = assess_all(published, {**complete, **index.checks}, index.missing)
    overview = [
        *tables.assessed(claims, explained),
        *tables.pairs(complete, published),
        *tables.beyond(summaries),
        *(tables.fault_matrix(name, model, published) for name, model in index.checks.items()),
    ]
    told = _conclusion(claims, index.quick)
    write_page(folder, "paper", told, "report.html", {"chapters": chapters, "overview": overview})
    parts = {f"{c.folder}-{part.name}": part for c in chapters for part in c.sections}
    problem = export(folder, {part.name: part for part in overview} | parts, inches)
    warnings = [problem] if problem else []
    result = PaperSummary(finding=told, claims=claims, explanations=explained, warnings=warnings)
    replace_file(folder / "claims.json", json_text(result.model_dump(exclude={"warnings"})))
    return result


def _is_complete(summary: Summary[Row]) -> bool:
    """A cell with some of its trials would be set against a rule that was made for all."""
    runnable = [cell for cell in summary.cells if cell.verdict != Verdict.UNSUPPORTED]
    return all(cell.trials in (0, summary.run.manifest.reps) for cell in runnable)


def _conclusion(claims: list[Assessment], quick: bool) -> str:
    results = [str(claim.result) for claim in claims]
    alike, differ, not_run = map(results.count, ("reproduced", "differs", "not run"))
    told = f"{alike} of {len(claims)} claims of the paper were reproduced here"
    told += f", {differ} came out differently" if differ else ""
    told += f", {not_run} not run." if not_run else "."
    if quick:
        told += " This was a quick run, with too few repetitions for the rules to be fair."
    return told
