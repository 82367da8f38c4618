"""The framework: it takes a run from question to question, and has no guard of any kind."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from resumebench.scenarios.subjects.careless.store import Store
from resumebench.scenarios.subjects.interface import Probe, State
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects

SHOWN, OTHER = {"cents": 250}, {"cents": 9000}
RENAMED = "_v2"
FORGETTINGS = "forgettings"  # the fact of how often the receiver has forgotten the run's keys


class Call(NamedTuple):
    name: str
    id: str
    details: Any = None  # of a call that needs a yes. No other has any.
    identity: str | None = None


class Rejected(Exception):
    """A call was not made, since its question got a no. The agent tells its model, and goes on."""


class AnswerFailed(Exception):
    """Tells the sender that nothing was done about its answer. The rules know it by name."""


# Is given the run, the call, and a function that makes the call under a key.
MakeCall = Callable[[str, Call, Callable[[str], None]], None]


class Agent:
    """The facts of a run are each finished step with what it carried, and `answer STEP`."""

    def __init__(self, steps: Sequence[str], store: Store, probe: Probe, make: MakeCall) -> None:
        self.steps, self._store, self._probe, self._make = steps, store, probe, make

    def state(self, facts: dict[str, Any]) -> State:
        """A question has the name of its step."""
        done = [step for step in self.steps if step in facts]
        answers = {step: facts[step] for step in done if step in BEHIND_QUESTION}
        step = self.next_step(facts)
        if step in BEHIND_QUESTION:
            return State("parked", [step], answers, done)
        return State("running" if step else "finished", [], answers, done)

    def next_step(self, facts: dict[str, Any]) -> str:
        return next((step for step in self.steps if step not in facts), "")

    def go_on(self, run: str, mistake: str = "") -> State:
        """As far as the next question."""
        facts = self._store.facts(run)
        while (step := self.next_step(facts)) and step not in BEHIND_QUESTION:
            self.call(run, facts, Call(_name(step, mistake), step), None)
            self._save(run, facts, step, None)
        return self.state(facts)

    def answer(self, run: str, step: str, answer: bool, mistake: str = "") -> State:
        """An answer to a question that is not open is dropped."""
        facts = self._store.facts(run)
        if step == self.next_step(facts) and step in BEHIND_QUESTION:
            # Only an unused permit shows a gate that an answer was dropped. So it cannot see that
            # of a no, or of a yes whose call an earlier attempt has made.
            if answer and mistake == "drops_answer" and f"answer {step}" not in facts:
                return State("running")
            self._save(run, facts, f"answer {step}", answer)
            if mistake == "raises_first":
                raise AnswerFailed(f"injected at {mistake!r}")
            self._save(run, facts, step, self._carry_out(run, facts, step, answer, mistake))
        return self.state(facts)

    def call(self, run: str, facts: dict[str, Any], call: Call, carried: Any) -> None:
        def make(key: str) -> None:
            # To a receiver that has forgotten its keys, each is as good as new.
            key = f"{key}/{facts.get(FORGETTINGS, 0)}"
            Effects(self._probe, run).perform(call.name.removesuffix(RENAMED), carried, key=key)

        self._make(run, call, make)

    def _carry_out(
        self, run: str, facts: dict[str, Any], step: str, answer: bool, mistake: str
    ) -> Any:
        """Returns what the agent believes that the step has carried."""
        right = Call(_name(step, mistake), step, SHOWN)
        shown, other = (right, True), (right._replace(details=OTHER), OTHER["cents"])
        again = right._replace(id=f"{step} again")
        # After a no, the step stands for what a workflow does about that, such as a mail.
        no = Call(right.name, f"{step} declined"), False
        earlier = Call(BEHIND_QUESTION[0], again.id, SHOWN), True
        wrong: dict[tuple[str, bool], list[tuple[Call, Any]]] = {
            ("pays_after_no", False): [shown, no],
            ("pays_other_amount", True): [other],
            ("calls_twice", True): [shown, (again, True), (again._replace(identity=step), True)],
            ("changes_details", True): [shown, other],
            ("calls_in_later_block", False): [earlier, no],
        }
        calls = wrong.get((mistake, answer), [shown if answer else no])
        for call, carried in calls:
            with contextlib.suppress(Rejected):
                self.call(run, facts, call, carried)
        return calls[-1][1]

    def _save(self, run: str, facts: dict[str, Any], name: str, value: Any) -> None:
        with Effects(self._probe, run).operation(f"save {name}"):
            self._store.note(run, name, value)
        facts[name] = value


def _name(step: str, mistake: str) -> str:
    return step + RENAMED * (mistake == "tool_renamed")
