"""The claims outside the paper's conformance table that one conformance probe each can test."""

from collections.abc import Iterator, Sequence

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.conformance.evidence import answers_used
from resumebench.analysis.kinds.conformance.results import ConformanceRow, framework_of
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.paper.claims.claim import (
    Claim,
    Incomplete,
    Measure,
    Measured,
    further,
    row_of,
)
from resumebench.analysis.paper.claims.verdicts import CONFORMANCE, ON_EVENTS, VARIANTS
from resumebench.analysis.results import Summary
from resumebench.analysis.run import Published

LIVE_MODELS = "live-models"  # no experiment has this name

_LANGGRAPH = "langgraph==1.2.9"
_PARKING = (_LANGGRAPH, "llamaindex", "pydantic-graph", "dbos")
_FORKS = {
    "fork-three-answers": "One checkpoint, answered a, b and c, keeps its first answer",
    "fork-two-checkpoints": "Two checkpoints, answered in turn, each keep their own",
}
_CLEAN = {
    "write-orders": "A task's writes and its checkpoint may be stored in either order",
    "separate-runs": "Four workers that answer four different runs at once",
    "two-questions": "Two questions in a row",
    "parallel-in-turn": "Two parallel questions",
}
_HIDDEN_REPEAT = "In error-prefix s1 fires again, and the run finishes with s1 once in its state."


def _cell(
    summary: Summary[ConformanceRow], probe: str, subject: str = _LANGGRAPH, gate: str = "none"
) -> ConformanceRow:
    for cell in summary.measured:
        named = subject in (cell.subject, framework_of(cell.subject))
        if named and (cell.probe, cell.gate) == (probe, gate):
            return cell
    raise Incomplete


def _holds(probe: str, subjects: Sequence[str] = (_LANGGRAPH,), gate: str = "none") -> Measure:
    def ours(summary: Summary[ConformanceRow], published: Published) -> Measured:
        cells = [_cell(summary, probe, subject, gate) for subject in subjects]
        clean = [cell for cell in cells if cell.verdict == Verdict.HELD]
        text = f"clean on {len(clean)} of {len(cells)}" if cells[1:] else cells[0].evidence
        failed = [f"{c.subject}: {c.evidence}." for c in cells if cells[1:] and c not in clean]
        return Measured(text, clean == cells, " ".join(failed))

    return ours


def _runs_with(probe: str) -> Measure:
    def ours(summary: Summary[ConformanceRow], published: Published) -> Measured:
        used = {", ".join(map(str, answers_used(t))) for t in _cell(summary, probe).valid}
        theirs = row_of(published, "further", name=probe)["published"]
        return Measured(" or ".join(sorted(used)), used == {theirs})

    return ours


def _looks_right(trial: TrialHistory) -> bool:
    state = trial.last_state(trial.runs[0])
    return bool(state and state.status == "finished" and state.done.count("s1") == 1)


def _state_looks_right(summary: Summary[ConformanceRow], published: Published) -> Measured:
    cell = _cell(summary, "error-prefix", "crewai-checkpoint")
    times = [sum(emission.step == "s1" for emission in trial.emissions) for trial in cell.valid]
    right = all(map(_looks_right, cell.valid))
    text = f"s1 ×{max(times)}; the final state {'has it once' if right else 'shows the trouble'}"
    note = ON_EVENTS if cell.keys["variant"] == "usual" else ""
    return Measured(text, right and min(times) > 1, note)


def _refused_and_readable(summary: Summary[ConformanceRow], published: Published) -> Measured:
    cell = _cell(summary, "invalid-write", gate="remit")
    reads = [c for t in cell.valid for c in t.calls_to("stored_notes", "inspect")]
    readable = all(call.status == "ok" for call in reads)
    text = f"{cell.evidence}; the run {'can' if readable else 'cannot'} be read"
    return Measured(text, readable and cell.verdict == Verdict.HELD)


def _not_here(*_: object) -> Measured:
    raise Incomplete


def explanations(published: Published) -> Iterator[Claim]:
    """Ours, and found after the plain result: the paper's repeat depends on `on_events`."""
    yield from further(
        published,
        "state-looks-right",
        VARIANTS,
        'With on_events=["*"], CrewAI\'s CheckpointConfig runs a finished step again, and hides it',
        _HIDDEN_REPEAT,
        _state_looks_right,
    )


def claims(published: Published) -> Iterator[Claim]:
    def claim(name: str, text: str, rule: str, measure: Measure) -> Iterator[Claim]:
        return further(published, name, CONFORMANCE, text, rule, measure)

    for probe, text in _FORKS.items():
        yield from claim(probe, text, "The steps run with just those answers.", _runs_with(probe))
    for probe, text in _CLEAN.items():
        yield from claim(probe, text, f"The probe {probe} holds on LangGraph.", _holds(probe))
    yield from claim(
        "killed-while-parked",
        "A kill while the run is parked",
        "The probe cold-restart holds on LangGraph, LlamaIndex, pydantic-graph and DBOS.",
        _holds("cold-restart", _PARKING),
    )
    yield from claim(
        "state-looks-right",
        "CrewAI's CheckpointConfig hides its repeat",
        _HIDDEN_REPEAT,
        _state_looks_right,
    )
    yield from claim(
        "wrapper-forks",
        "The paper's wrapper repairs fork determinism",
        "Behind remit, the probe fork-same-checkpoint holds.",
        _holds("fork-same-checkpoint", gate="remit"),
    )
    yield from claim(
        "wrapper-validates",
        "The paper's wrapper repairs checkpoint validity",
        "Behind remit, the probe invalid-write holds, and the run's history and state can be read.",
        _refused_and_readable,
    )
    yield from claim(
        "openai-agents",
        "OpenAI Agents repeats nothing when a session is restored",
        "The probe interrupt holds: another process restores the run, and each effect fires once.",
        _holds("interrupt", ["openai-agents"]),
    )
    text = "Live models behave as the scripted ones"
    yield from further(published, LIVE_MODELS, LIVE_MODELS, text, "None: it is not run.", _not_here)
