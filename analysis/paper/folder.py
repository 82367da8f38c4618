"""A folder made by `paper`: one run folder per experiment, and one report over them all."""

import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from resumebench.analysis.drawing.section import Section
from resumebench.analysis.history import Record
from resumebench.analysis.outputs import replace_file, write_summary
from resumebench.analysis.paper import figures as paper_figures
from resumebench.analysis.paper.claims import CONTRACT, DIFFERS, NOT_RUN, REPRODUCED, assess
from resumebench.analysis.reading import Row, Summary
from resumebench.analysis.report.chapter import Chapter, chapter_of
from resumebench.analysis.report.export import export
from resumebench.analysis.report.pages import write_page, write_report
from resumebench.analysis.run import FORMAT, MANIFEST, UnreadableRun, read_published, read_run
from resumebench.analysis.summary import summarize

INDEX = "paper.json"
CLAIMS = "claims.json"


class Index(Record):
    """What `paper` did, beside the run folders themselves."""

    format: int = FORMAT
    quick: bool
    experiments: list[str]
    missing: dict[str, str] = {}  # why an experiment did not run, or not to its end
    took_s: dict[str, float] = {}
    model: Summary | None = None  # the output of the contract's model check


def read_index(folder: Path) -> Index:
    try:
        index = Index.model_validate_json((folder / INDEX).read_bytes())
    except (OSError, ValidationError):
        raise UnreadableRun(f"{folder} has no readable {INDEX}: `paper` did not make it.") from None
    if index.format > FORMAT:
        raise UnreadableRun(f"{folder} has format {index.format}. Upgrade resumebench.")
    return index


def derive_paper(folder: Path) -> Summary:
    """Judge every run in the folder, hold the results against the claims, and write it all."""
    index, published = read_index(folder), read_published(folder)
    chapters = []
    for name in index.experiments:
        if (folder / name / MANIFEST).exists() and (run := read_run(folder / name)).history:
            summary = summarize(run)
            write_summary(folder / name, summary)
            write_report(folder / name, run, summary)
            first = paper_figures.overlays(name, summary, published)
            chapters.append(chapter_of(run, summary, name, first))
    summaries = {chapter.folder: chapter.summary for chapter in chapters}
    complete = {name: s for name, s in summaries.items() if _is_complete(s)}
    model = {CONTRACT: index.model} if index.model else {}
    claims = assess(published, {**complete, **model}, index.missing)
    overview = [
        paper_figures.claims_table(claims),
        *filter(None, [paper_figures.beyond(summaries)]),
        *([paper_figures.fault_matrix(index.model, published)] if index.model else []),
    ]
    finding = _finding(claims, index.quick)
    write_page(folder / "report.html", "paper", finding, chapters, overview)
    problem = export(folder, {**{part.name: part for part in overview}, **_parts(chapters)})
    result = {"format": FORMAT, "finding": finding, "claims": claims}
    replace_file(folder / CLAIMS, json.dumps(result, indent=1) + "\n")
    return {**result, "warnings": [problem] if problem else []}


def _is_complete(summary: Summary) -> bool:
    """A cell with some of its trials would be held against a rule that was made for all."""
    return all(
        cell["trials"] in (0, summary["reps"]) or cell["verdict"] == "unsupported"
        for cell in summary["cells"]
    )


def _parts(chapters: list[Chapter]) -> Mapping[str, Section]:
    return {f"{c.folder}-{part.name}": part for c in chapters for part in c.sections}


def _finding(claims: list[Row], quick: bool) -> str:
    counts = dict.fromkeys((REPRODUCED, DIFFERS, NOT_RUN), 0)
    for claim in claims:
        counts[claim["result"]] += 1
    finding = f"{counts[REPRODUCED]} of {len(claims)} claims of the paper were reproduced here"
    finding += f", {counts[DIFFERS]} came out differently" if counts[DIFFERS] else ""
    finding += f", {counts[NOT_RUN]} not run." if counts[NOT_RUN] else "."
    if quick:
        finding += " This was a quick run, with too few repetitions for the rules to be fair."
    return finding
