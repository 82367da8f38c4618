"""Plain runs in which a question or an answer went nowhere. Each is bad input."""

import json
from collections.abc import Sequence

from resumebench.analysis.history import State, TrialHistory
from resumebench.analysis.labels import counted
from resumebench.analysis.sites import Put, questions_put
from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.check.cell import CheckCell


def require_all_asked(cell: CheckCell, run: TrialHistory, questions: Sequence[State]) -> None:
    if put := _swallowed(run, questions):
        raise BadInput(
            f'{put.source or cell.target}: interrupt() was called in node "{put.node}" and '
            "swallowed, so nobody was asked. It works by raising GraphInterrupt, and something "
            "around it catches that: an `except Exception`, a tool wrapper or a retry layer. Put "
            "`except langgraph.errors.GraphBubbleUp: raise` before that handler."
        )
    if not questions:
        lines = [
            f"{cell.target} finished without asking anything, so there is no approval to check. "
            "Give an --input that leads to an interrupt(), and name no function that asks as the "
            "--effect, since that is replaced.",
            *run.measures["notes"],
        ]
        raise BadInput("\n".join(lines))
    if (given := len(json.loads(cell.answers))) > (asked := len(questions)):
        raise BadInput(
            f"--answer is given {given} times, but answer {asked + 1} is never asked for: "
            f"{cell.target} finished after {counted(asked, 'question')}, the last in node "
            f'"{questions[-1].detail["node"]}". Does an earlier answer turn it another way?'
        )


def _swallowed(run: TrialHistory, questions: Sequence[State]) -> Put | None:
    """A call that stopped no request, or whose node never got to ask."""
    calls = list(questions_put(run, run.runs[0]))
    answered = {put.place for _, put in calls if put.answered}
    # LangGraph shows the outer node for a subgraph or a task that it cannot see into.
    asking = {state.detail["node"].partition("/")[0] for state in questions}
    for call, put in calls:
        went_on = call.state is not None and not call.state.questions
        unheard = put.place not in answered and put.node.partition("/")[0] not in asking
        if not put.answered and (went_on or unheard):
            return put
    return None
