"""A scoreboard as a table with notes, for the terminal and as Markdown."""

from collections.abc import Iterator, Sequence

import pandas as pd

from resumebench.analysis.drawing.section import Entry, Table
from resumebench.analysis.outputs import markdown_table, markdown_text
from resumebench.analysis.scoreboard.answers import Answer, Finding
from resumebench.analysis.scoreboard.board import OPEN, Board, Line
from resumebench.analysis.scoreboard.gates import OURS, Score
from resumebench.analysis.scoreboard.questions import QUESTIONS

DOCUMENTED, BETTER = "†", "▲"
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


def gate_scores(board: Board) -> dict[str, dict[str, dict[str, Score]]]:
    """By the title of a table, its gate and its column."""
    under_faults = {line.gate: line.faults for line in board.gates}
    speed = {line.gate: line.speed for line in board.gates}
    titled = {"Gates under the same faults": under_faults, "Resumes a second, over stock's": speed}
    return titled if board.gates else {}


def gate_tables(board: Board) -> dict[str, Table]:
    def entry(score: Score) -> Entry:
        mark = f" {BETTER}" * score.beats_ours
        return Entry(score.answer.text + mark, tone=TONES[score.answer.finding])

    return {
        title: Table.of(
            {"Gate": gate, **{column: entry(score) for column, score in scores.items()}}
            for gate, scores in rows.items()
        )
        for title, rows in gate_scores(board).items()
    }


def gate_notes(board: Board) -> Iterator[str]:
    if board.gates:
        yield f"{BETTER} Better than {OURS} in this run, though perhaps within noise."
    for line in board.gates:
        answers = (score.answer for score in (line.faults | line.speed).values())
        for gap in dict.fromkeys(answer for answer in answers if answer.finding in OPEN):
            yield f"{gap.text.capitalize()} for {line.gate}: {_one_line(gap.detail)}."


def _one_line(text: str) -> str:
    return " ".join(text.split()).rstrip(".")


def notes(board: Board) -> Iterator[str]:
    """What a reader of the table alone would get wrong."""
    if not board.rows:
        return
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
        yield f"{first.text.capitalize()} for {labels} ({asked}): {_one_line(first.detail)}."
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
    parts: list[Sequence[str]] = [markdown_table(headers, rows) * bool(rows), _listed(notes(board))]
    for title, table in gate_tables(board).items():
        fields = ([markdown_text(str(field)) for field in row] for row in table.rows)
        parts += [[f"## {title}"], markdown_table(table.headers, fields)]
    parts.append(_listed(gate_notes(board)))
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"


def _listed(sentences: Iterator[str]) -> list[str]:
    return [f"- {markdown_text(sentence)}" for sentence in sentences]
