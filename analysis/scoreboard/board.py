"""Judges a scoreboard: a pure function from its runs to its rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from resumebench.analysis.history import Record, group_by
from resumebench.analysis.labels import counted, spaced
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.run import FORMAT
from resumebench.analysis.scoreboard.answers import Answer, Arm, Finding, unsupported
from resumebench.analysis.scoreboard.gates import GateLine, compare_gates
from resumebench.analysis.scoreboard.questions import ANSWERS, KILL, QUESTIONS, RACE, is_covered
from resumebench.analysis.series import SeriesIndex

GATE = "resumegate"
OPEN = (Finding.UNTESTED, Finding.UNSUPPORTED)


class Entrant(Record):
    subject: str
    package: str  # the one whose version is the release
    gates: list[str]


class Index(SeriesIndex):
    command = "scoreboard"

    entrants: list[Entrant]
    gates: list[str] = []  # that are set side by side


@dataclass(frozen=True)
class Line:
    subject: str
    version: str | None  # as its workers loaded it
    gate: str
    answers: dict[str, Answer]  # by question
    also_seen: list[Answer]  # what went wrong that no question asks about

    @property
    def release(self) -> str:
        first, *companions = self.subject.split()
        name = first.rpartition("/")[2]
        named = [name.partition("==")[0], self.version] if self.version else [name]
        return " ".join([*named, *companions])

    @property
    def label(self) -> str:
        return self.release + ("" if self.gate == "none" else f" + {self.gate}")


class Board(Record):
    """What answers.json has."""

    format: int = FORMAT
    finding: str
    rows: list[Line]
    gates: list[GateLine]


def judge_board(index: Index, summaries: Mapping[str, Summary[Row]]) -> Board:
    lines = []
    for one, gate in ((entrant, gate) for entrant in index.entrants for gate in entrant.gates):
        arm = Arm(one.subject, gate, summaries, index.missing)
        answers = {name: question.answer(arm) for name, question in QUESTIONS.items()}
        if GATE not in one.gates:
            answers["cost"] = unsupported(f"{GATE} has no adapter for it")
        versions = (s.run.manifest.version_of(one.subject, one.package) for s in summaries.values())
        version = next(filter(None, versions), None)
        lines.append(Line(one.subject, version, gate, answers, list(_also_seen(arm))))
    gates = compare_gates(index.gates, summaries, index.missing)
    finding = " ".join([*_conclusion(lines), *_of_gates(gates)]) or "Nothing could be tested."
    return Board(finding=finding, rows=lines, gates=gates)


def _also_seen(arm: Arm) -> Iterator[Answer]:
    for experiment in (RACE, ANSWERS, KILL):
        trials = arm.trials(experiment).seen
        others = [s for s in trials if s.found[0].outcome in VIOLATIONS and not is_covered(s)]
        for name, (first, *more) in group_by(others, lambda seen: seen.found[0].outcome).items():
            tally = f"{1 + len(more)} of {counted(len(trials), f'{experiment} trial')}"
            yield Answer(Finding.YES, spaced(name), first.found[0].evidence, tally, first.evidence)


def _conclusion(lines: Sequence[Line]) -> list[str]:
    sentences = []
    for gate, where in (("none", "Without the gate"), (GATE, "Behind the gate")):
        parts: list[str] = []
        for name, what in (("race", "racing approvals"), ("kill", "a kill")):
            found = [line.answers[name].finding for line in lines if line.gate == gate]
            if tested := [finding for finding in found if finding not in OPEN]:
                verb, among = "paid twice", counted(len(tested), "framework")
                if parts:
                    verb, among = "did", str(len(tested))
                parts.append(f"{what} {verb} in {tested.count(Finding.YES)} of {among}")
        if parts:
            sentences.append(f"{where}, {', and '.join(parts)}.")
    answers = [answer for line in lines for answer in line.answers.values()]
    if gaps := sum(answer.finding == Finding.UNTESTED for answer in answers):
        sentences.append(f"Untested: {gaps} of {counted(len(answers), 'answer')}.")
    return sentences


def _of_gates(lines: Sequence[GateLine]) -> Iterator[str]:
    others = [line for line in lines if line.gate != "none" and not line.gate.startswith(GATE)]
    scores = [[*line.faults.values(), *line.speed.values()] for line in others]
    if any(score.badness is not None for line in scores for score in line):
        better = sum(any(score.beats_ours for score in line) for line in scores)
        yield f"{better} of {counted(len(others), 'other gate')} beat {GATE} in some column."
