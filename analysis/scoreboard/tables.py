"""A scoreboard as a table with notes, for the terminal and as Markdown."""

import re
from collections.abc import Iterator

from resumebench.analysis.drawing.section import Entry, Table
from resumebench.analysis.history import group_by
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
    def entry(answer: Answer) -> Entry:
        return Entry(words(answer), tone=TONES[answer.finding])

    rows: list[list[Entry | str]] = [
        [line.release if line.gate == "none" else "  + gate", *map(entry, line.answers.values())]
        for line in board.rows
    ]
    return Table(["framework", *(question.short for question in QUESTIONS.values())], rows)


def gaps(board: Board) -> Iterator[str]:
    """Why each open answer is so. Rows that share a reason share a sentence."""
    found = [
        (answer.text, answer.detail, line.label, QUESTIONS[name].short)
        for line in board.rows
        for name, answer in line.answers.items()
        if answer.finding in OPEN
    ]
    for (text, detail), alike in group_by(found, lambda gap: gap[:2]).items():
        labels, asked = (", ".join(dict.fromkeys(gap[n] for gap in alike)) for n in (2, 3))
        if len({gap[2] for gap in alike}) == len(board.rows):
            labels = "every row"
        yield f"{text.capitalize()} for {labels} ({asked}): {' '.join(detail.split()).rstrip('.')}."


def notes(board: Board) -> list[str]:
    """What a reader of the table alone would get wrong."""
    answers = [answer for line in board.rows for answer in line.answers.values()]
    told = []
    if any(answer.documented for answer in answers):
        told.append(f"{DOCUMENTED} The framework documents this behaviour.")
    if any(answer.finding == Finding.IN_DOUBT for answer in answers):
        told.append(
            "In doubt: a kill left it unknown whether a call had happened, so the run was listed "
            "and waited for an operator's word. It is not stuck."
        )
    # A row with no "yes" would pass for a clean one.
    others = [
        f"{line.label}: also seen, in {seen.tally}: {seen.detail}."
        for line in board.rows
        if not line.has(Finding.YES)
        for seen in line.also_seen
    ]
    return [*told, *gaps(board), *others]


def markdown(board: Board) -> str:
    def field(answer: Answer) -> str:
        text = _plain(words(answer))
        return f"**{text}**" if answer.finding == Finding.YES else text

    headers = ["Framework", "Gate", *(question.text for question in QUESTIONS.values())]
    rows = [
        [_plain(line.release), gate_word(line), *map(field, line.answers.values())]
        for line in board.rows
    ]
    table = [f"| {' | '.join(row)} |" for row in (headers, *rows)]
    table.insert(1, "|---" * len(headers) + "|")
    return "\n".join([*table, "", *(f"- {_plain(note)}" for note in notes(board))]).strip() + "\n"


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(text.split()))
