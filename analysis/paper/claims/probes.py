"""The claims outside the paper's conformance table that one conformance probe each can test."""

from collections.abc import Iterator

from resumebench.analysis.kinds.conformance.evidence import answers_used
from resumebench.analysis.kinds.conformance.results import ConformanceRow, ConformanceSummary
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.paper.claim import Claim, Incomplete, Measured, first, row_of
from resumebench.analysis.paper.claims.conformance import CONFORMANCE, ON_EVENTS, VARIANTS
from resumebench.analysis.run import Published

LIVE_MODELS = "live-models"  # no experiment has this name
NO_LIVE_MODELS = "it needs API keys, and this suite calls no model but a scripted one"
_LANGGRAPH = "langgraph==1.2.9"


def _cell(
    summary: ConformanceSummary, probe: str, subject: str = _LANGGRAPH, gate: str = "none"
) -> ConformanceRow:
    named = (cell for cell in summary.measured if subject in (cell.subject, cell.framework()))
    return first(cell for cell in named if (cell.probe, cell.gate) == (probe, gate))


def _holds(cell: ConformanceRow) -> Measured:
    return Measured(cell.evidence, cell.verdict == Verdict.HELD)


def _clean(summary: ConformanceSummary, published: Published, probe: str) -> Measured:
    """The probe {probe} holds on LangGraph."""
    return _holds(_cell(summary, probe))


def _uses(summary: ConformanceSummary, published: Published, probe: str) -> Measured:
    """The steps run with just those answers."""
    used = {", ".join(map(str, answers_used(trial))) for trial in _cell(summary, probe).valid}
    theirs = row_of(published, "further", name=probe)["published"]
    return Measured(" or ".join(sorted(used)), used == {theirs})


def _parks(summary: ConformanceSummary, published: Published) -> Measured:
    """The probe cold-restart holds on LangGraph, LlamaIndex, pydantic-graph and DBOS."""
    subjects = (_LANGGRAPH, "llamaindex", "pydantic-graph", "dbos")
    cells = [_cell(summary, "cold-restart", subject) for subject in subjects]
    failed = [f"{c.subject}: {c.evidence}." for c in cells if c.verdict != Verdict.HELD]
    return Measured(f"clean on {4 - len(failed)} of 4", not failed, " ".join(failed))


def _hides_its_repeat(summary: ConformanceSummary, published: Published) -> Measured:
    """In error-prefix s1 fires again, and the run finishes with s1 once in its state."""
    cell = _cell(summary, "error-prefix", "crewai-checkpoint")
    times, ends = [t.times_fired("s1") for t in cell.valid], [t.last_state() for t in cell.valid]
    right = all(end and end.status == "finished" and end.done.count("s1") == 1 for end in ends)
    text = f"s1 ×{max(times)}; the final state {'has it once' if right else 'shows the trouble'}"
    return Measured(text, right and min(times) > 1, "" if cell.variant() else ON_EVENTS)


def _wrapper_forks(summary: ConformanceSummary, published: Published) -> Measured:
    """Behind remit, the probe fork-same-checkpoint holds."""
    return _holds(_cell(summary, "fork-same-checkpoint", gate="remit"))


def _wrapper_validates(summary: ConformanceSummary, published: Published) -> Measured:
    """Behind remit, the probe invalid-write holds, and the run's history and state can be read."""
    cell = _cell(summary, "invalid-write", gate="remit")
    reads = [call for trial in cell.valid for call in trial.calls_to("stored_notes", "inspect")]
    readable = all(call.status == "ok" for call in reads)
    text = f"{cell.evidence}; the run {'can' if readable else 'cannot'} be read"
    return Measured(text, readable and cell.verdict == Verdict.HELD)


def _restores(summary: ConformanceSummary, published: Published) -> Measured:
    """The probe interrupt holds: another process restores the run, and each effect fires once."""
    return _holds(_cell(summary, "interrupt", "openai-agents"))


def _not_here(*_: object) -> Measured:
    """None: it is not run."""
    raise Incomplete


# By the name of its row in further.csv.
_BY_PROBE = {
    "fork-three-answers": (_uses, "One checkpoint, answered a, b and c, keeps its first answer"),
    "fork-two-checkpoints": (_uses, "Two checkpoints, answered in turn, each keep their own"),
    "write-orders": (_clean, "A task's writes and its checkpoint may be stored in either order"),
    "separate-runs": (_clean, "Four workers that answer four different runs at once"),
    "two-questions": (_clean, "Two questions in a row"),
    "parallel-in-turn": (_clean, "Two parallel questions"),
}
_OTHERS = {
    "killed-while-parked": (_parks, "A kill while the run is parked"),
    "state-looks-right": (_hides_its_repeat, "CrewAI's CheckpointConfig hides its repeat"),
    "wrapper-forks": (_wrapper_forks, "The paper's wrapper repairs fork determinism"),
    "wrapper-validates": (_wrapper_validates, "The paper's wrapper repairs checkpoint validity"),
    "openai-agents": (_restores, "OpenAI Agents repeats nothing when a session is restored"),
}


def explanation() -> Claim:
    """Ours, and found after the plain result: the paper's repeat depends on `on_events`."""
    text = 'With on_events=["*"], CrewAI\'s CheckpointConfig runs a finished step again'
    return Claim(VARIANTS, f"{text}, and hides it", _hides_its_repeat, row="state-looks-right")


def claims(published: Published) -> Iterator[Claim]:
    for probe, (measure, text) in _BY_PROBE.items():
        yield Claim(CONFORMANCE, text, measure, row=probe, given={"probe": probe})
    yield from (Claim(CONFORMANCE, text, how, row=row) for row, (how, text) in _OTHERS.items())
    yield Claim(LIVE_MODELS, "Live models behave as the scripted ones", _not_here, row=LIVE_MODELS)
