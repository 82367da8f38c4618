"""A folder made by `scoreboard`: a run folder for each experiment, and one page over them all."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from resumebench.analysis.outputs import replace_file, write_summary
from resumebench.analysis.report.chapter import sample_of
from resumebench.analysis.report.pages import write_page, write_report
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.run import MANIFEST, read_run
from resumebench.analysis.scoreboard import tables
from resumebench.analysis.scoreboard.answers import Answer
from resumebench.analysis.scoreboard.board import Board, Index, judge_board
from resumebench.analysis.scoreboard.questions import QUESTIONS
from resumebench.analysis.summary import summarize

MARKDOWN = "scoreboard.md"


def derive_scoreboard(folder: Path) -> Board:
    index = Index.read(folder)
    summaries = {
        name: summarize(read_run(folder / name))
        for name in index.experiments
        if (folder / name / MANIFEST).exists()
    }
    reported = [name for name, summary in summaries.items() if summary.run.history]
    for name in reported:
        write_summary(folder / name, summaries[name])
        write_report(folder / name, summaries[name])
    board = judge_board(index, summaries)
    replace_file(folder / "answers.json", board.model_dump_json(indent=1) + "\n")
    replace_file(folder / MARKDOWN, tables.markdown(board))
    timelines = _Timelines(summaries)
    write_page(
        folder / "report.html",
        "scoreboard",
        board.finding,
        chapters=(),
        template="scoreboard.html",
        board=board,
        questions=QUESTIONS,
        tables=tables,
        timelines=timelines,
        runs={name: summaries[name].run for name in reported},
    )
    return board


class _Timelines:
    """The trials that the page links to, collected as it is written."""

    def __init__(self, summaries: Mapping[str, Summary[Row]]) -> None:
        self._summaries = summaries
        self.samples: dict[str, list[dict[str, Any]]] = {name: [] for name in summaries}

    def link(self, label: str, answer: Answer) -> str:
        assert answer.evidence
        name, summary = answer.evidence.experiment, self._summaries[answer.evidence.experiment]
        cell = summary.cells[answer.evidence.cell]
        sample = sample_of(summary, cell, answer.evidence.trial)
        self.samples[name].append(sample | {"label": label, "evidence": answer.detail})
        return f"#run{list(self.samples).index(name)}-cell-{len(self.samples[name]) - 1}"
