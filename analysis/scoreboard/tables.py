"""A scoreboard as a table with notes, for the terminal and as Markdown."""

from collections.abc import Iterator

import pandas as pd

from resumebench.analysis.drawing.section import Entry, Table
from resumebench.analysis.outputs import markdown_table, markdown_text
from resumebench.analysis.scoreboard.answers import Answer, Finding
from resumebench.analysis.scoreboard.board import OPEN, Board, Line
from resumebench.analysis.scoreboard.questions import QUESTIONS

DOCUMENTED = "†"
TONES = {
    Finding.YES: "violated",
    Finding.NO: "held",
    Finding.IN_DOUBT: "in_doubt",
    Finding.MEASURED: "",
    Finding.UNTESTED: "inconclusive",
    Finding.UNSUPPORTED: "unsupported",
}


def words(answer: Answer) -> str:
    return answer.text + (f" {DOCUMENTED}" if answer.documented else "")


def gate_word(line: Line) -> str:
    return "without" if line.gate == "none" else "with"


def terminal_table(board: Board) -> Table:
    def row(line: Line) -> list[Entry | str]:
        entries = (Entry(words(one), tone=TONES[one.finding]) for one in line.answers.values())
        return [line.release if line.gate == "none" else "  + gate", *entries]

    headers = ["framework", *(question.short for question in QUESTIONS.values())]
    return Table(headers, list(map(row, board.rows)))


def notes(board: Board) -> Iterator[str]:
    """What a reader of the table alone would get wrong."""
    answers = pd.DataFrame(
        {"row": line.label, "asked": QUESTIONS[name].short, **vars(answer)}
        for line in board.rows
        for name, answer in line.answers.items()
    )
    if answers.documented.any():
        yield f"{DOCUMENTED} The framework documents this behaviour."
    if any(answers.finding == Finding.IN_DOUBT):
        yield (
            "Waits in doubt: a kill left it unknown whether a call had happened, so the run was "
            "listed and waited for an operator's word. It is not stuck."
        )
    # Open answers that share a reason share a sentence.
    for _, alike in answers[answers.finding.isin(OPEN)].groupby(["text", "detail"], sort=False):
        rows, asked, first = alike.row.unique(), ", ".join(alike.asked.unique()), alike.iloc[0]
        labels = "every row" if len(rows) == len(board.rows) else ", ".join(rows)
        why = " ".join(first.detail.split()).rstrip(".")
        yield f"{first.text.capitalize()} for {labels} ({asked}): {why}."
    for line in board.rows:  # one with no "yes" would pass for a clean one
        if all(answer.finding != Finding.YES for answer in line.answers.values()):
            for seen in line.also_seen:
                yield f"{line.label}: also seen, in {seen.tally}: {seen.detail}."


def markdown(board: Board) -> str:
    def field(answer: Answer) -> str:
        text = markdown_text(words(answer))
        return f"**{text}**" if answer.finding == Finding.YES else text

    headers = ["Framework", "Gate", *(question.text for question in QUESTIONS.values())]
    rows = [
        [markdown_text(line.release), gate_word(line), *map(field, line.answers.values())]
        for line in board.rows
    ]
    listed = (f"- {markdown_text(note)}" for note in notes(board))
    return "\n".join([*markdown_table(headers, rows), "", *listed]).strip() + "\n"
