"""A folder made by `scoreboard`: a run folder for each experiment, and one page over them all."""

from pathlib import Path
from typing import Any

from resumebench.analysis.outputs import replace_file
from resumebench.analysis.report.chapter import sample_of
from resumebench.analysis.report.pages import write_page
from resumebench.analysis.scoreboard import tables
from resumebench.analysis.scoreboard.answers import Answer
from resumebench.analysis.scoreboard.board import Board, Index, judge_board
from resumebench.analysis.scoreboard.questions import QUESTIONS

MARKDOWN = "scoreboard.md"


def derive_scoreboard(folder: Path) -> Board:
    index = Index.read(folder)
    summaries = index.derive_runs(folder)
    board = judge_board(index, summaries)
    replace_file(folder / "answers.json", board.model_dump_json(indent=1) + "\n")
    replace_file(folder / MARKDOWN, tables.markdown(board))
    samples: dict[str, list[dict[str, Any]]] = {name: [] for name in summaries}

    def link(label: str, answer: Answer) -> str:
        """The page collects the timelines that it links to, as it is written."""
        shown = answer.evidence
        assert shown
        name, summary = shown.experiment, summaries[shown.experiment]
        sample = sample_of(summary, summary.cells[shown.cell], shown.trial)
        samples[name].append(sample | {"label": label, "evidence": answer.detail})
        return f"#run{list(samples).index(name)}-cell-{len(samples[name]) - 1}"

    runs = {name: summary.run for name, summary in summaries.items() if summary.run.history}
    parts = {"board": board, "questions": QUESTIONS, "tables": tables, "runs": runs}
    parts |= {"link": link, "timelines": samples}
    write_page(folder, "scoreboard", board.finding, "scoreboard.html", parts)
    return board
