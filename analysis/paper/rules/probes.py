"""The claims outside the paper's conformance table that one conformance probe each can test."""

from collections.abc import Callable, Iterator, Sequence

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.conformance.evidence import answers_used, calls_to
from resumebench.analysis.kinds.conformance.judge import ConformanceRow, framework_of
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.paper.rules.claim import Claim, Incomplete, Measured, further, is_current
from resumebench.analysis.paper.rules.verdicts import CONFORMANCE, ON_EVENTS, VARIANTS
from resumebench.analysis.reading import Summary
from resumebench.analysis.run import Published

LIVE_MODELS = "live-models"  # no experiment has this name

_LANGGRAPH = "langgraph==1.2.9"
_PARKING = (_LANGGRAPH, "llamaindex", "pydantic-graph", "dbos")
_HIDDEN_REPEAT = "In error-prefix s1 fires again, and the run finishes with s1 once in its state."

Measure = Callable[[Summary[ConformanceRow], Published], Measured]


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
        held = [cell for cell in cells if cell.verdict == Verdict.HELD]
        text = f"clean on {len(held)} of {len(cells)}" if cells[1:] else cells[0].evidence
        failed = [f"{c.subject}: {c.evidence}." for c in cells if cells[1:] and c not in held]
        return Measured(text, held == cells, " ".join(failed))

    return ours


def _runs_with(probe: str) -> Measure:
    def ours(summary: Summary[ConformanceRow], published: Published) -> Measured:
        used = {", ".join(map(str, answers_used(t))) for t in _cell(summary, probe).valid}
        return Measured(" or ".join(sorted(used)), used == {further(published, probe).published})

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
    reads = [c for t in cell.valid for m in ("stored_notes", "inspect") for c in calls_to(t, m)]
    readable = all(call.status == "ok" for call in reads)
    text = f"{cell.evidence}; the run {'can' if readable else 'cannot'} be read"
    return Measured(text, readable and cell.verdict == Verdict.HELD)


def _not_here(*_: object) -> Measured:
    raise Incomplete


def explanation(published: Published) -> Claim:
    """Ours, and found after the plain result: the paper's repeat depends on `on_events`."""
    return further(published, "state-looks-right").claim(
        VARIANTS,
        'With on_events=["*"], CrewAI\'s CheckpointConfig runs a finished step again, and hides it',
        _HIDDEN_REPEAT,
        _state_looks_right,
    )


def claims(published: Published) -> Iterator[Claim]:
    if not is_current(published):
        return

    def claim(name: str, text: str, rule: str, measure: Measure) -> Claim:
        return further(published, name).claim(CONFORMANCE, text, rule, measure)

    def holds(probe: str, text: str) -> Claim:
        return claim(probe, text, f"The probe {probe} holds on LangGraph.", _holds(probe))

    for probe, text in (
        ("fork-three-answers", "One checkpoint, answered a, b and c, keeps its first answer"),
        ("fork-two-checkpoints", "Two checkpoints, answered in turn, each keep their own"),
    ):
        yield claim(probe, text, "The steps run with just those answers.", _runs_with(probe))
    yield holds("write-orders", "A task's writes and its checkpoint may be stored in either order")
    yield holds("separate-runs", "Four workers that answer four different runs at once")
    yield holds("two-questions", "Two questions in a row")
    yield holds("parallel-in-turn", "Two parallel questions")
    yield claim(
        "killed-while-parked",
        "A kill while the run is parked",
        "The probe cold-restart holds on LangGraph, LlamaIndex, pydantic-graph and DBOS.",
        _holds("cold-restart", _PARKING),
    )
    yield claim(
        "state-looks-right",
        "CrewAI's CheckpointConfig hides its repeat",
        _HIDDEN_REPEAT,
        _state_looks_right,
    )
    yield claim(
        "wrapper-forks",
        "The paper's wrapper repairs fork determinism",
        "Behind remit, the probe fork-same-checkpoint holds.",
        _holds("fork-same-checkpoint", gate="remit"),
    )
    yield claim(
        "wrapper-validates",
        "The paper's wrapper repairs checkpoint validity",
        "Behind remit, the probe invalid-write holds, and the run's history and state can be read.",
        _refused_and_readable,
    )
    yield claim(
        "openai-agents",
        "OpenAI Agents repeats nothing when a session is restored",
        "The probe interrupt holds: another process restores the run, and each effect fires once.",
        _holds("interrupt", ["openai-agents"]),
    )
    yield further(published, LIVE_MODELS).claim(
        LIVE_MODELS, "Live models behave as the scripted ones", "None: it is not run.", _not_here
    )
