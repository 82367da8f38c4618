"""One run as the rules see it: what happened in it, and what it was meant to do."""

import json
from collections.abc import Iterator, Sequence

from resumebench.analysis import history, sites
from resumebench.analysis.history import Call, Due, Emission, Role, TrialHistory, group_by
from resumebench.analysis.measures import Check, Disturbances, Requests, Stages, Upgrade
from resumebench.analysis.probes import OTHER_INPUTS, Family

FORKS = (history.FORK, "fork")
# Answers are compared as JSON, where true and 1 differ.
as_text = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode
_NEW_LINES = (history.CANCEL, *FORKS)


class _Measures(Check, Disturbances, Requests, Stages, Upgrade):
    """Those that rules read, all of which a trial may lack."""


class RunHistory:
    """A rule reads these attributes, and changes none."""

    def __init__(self, name: str, parts: "_Parts") -> None:
        self.name, self.trial, self.measures = name, parts.trial, parts.measures
        self.stage = parts.stages.get(name)  # how far its client got, in a load
        self.ending_leases = parts.ending_leases
        self.calls = sorted(parts.calls.get(name, ()), key=lambda call: call.id)
        self.emissions = sorted(parts.emissions.get(name, ()), key=lambda e: e.at_ns)
        self.unrefused = list(_unrefused(self.calls))
        self.may_take_another_way = self._caught_an_error()
        self.dues = [self._allowing(due) for due in parts.dues.get(name, ())]
        self.has_to_finish = self.measures.open_error is None
        counted = sites.named_after_dues(self.emissions, sites.per_site(self.dues))
        # A run that is told no is left where its answers lead. Another input has other dues.
        if self.measures.probe.startswith((Family.CONSENT, str(OTHER_INPUTS))):
            self.has_to_finish, self.dues, counted = False, [], []
        elif parts.begun_anew:  # what a workflow makes of a second input is its own affair
            self.has_to_finish, self.may_take_another_way, self.unrefused = False, True, []
            self.calls = [call for call in self.calls if call.role in (Role.WITNESS, Role.OPERATOR)]
        # The applied emissions, by the effect that each fulfils or repeats.
        self.fired = group_by((e for e in self._by_input(counted) if e.applied), lambda e: e.effect)
        self.looks = [call for call in self.calls if call.method == "inspect"]
        self.state = self.looks[-1].state if self.looks and self.has_to_finish else None
        self.finished = self.state is not None and self.state.status == "finished"
        requests = [call for call in self.calls if call.method in ("start", "resume")]
        self.acknowledged = [call for call in requests if call.status == "ok"]
        self.answers = [call for call in requests if "answer" in call.args]

    @property
    def has_one_line(self) -> bool:
        """After a fork or in a second order, the state's answers say nothing of the first."""
        branched = any(e.branch and e.answer is not None for es in self.fired.values() for e in es)
        return not (branched or any(call.method in _NEW_LINES for call in self.unrefused))

    def _caught_an_error(self) -> bool:
        """A user's code may catch an injected error, and rightly do other things after it."""
        if (raised := self.measures.may_catch) is not None:
            return raised.get(self.name, 0) > sum(call.status == "failed" for call in self.calls)
        checked = self.measures.probe.startswith(Family.FAULT)
        own = checked or any(map(sites.has_a_caller, self.emissions))
        return own and sites.error_was_handled(self.trial)

    def _allowing(self, due: Due) -> Due:
        """Either of two conflicting answers may win, and a fork that is refused fires nothing."""
        if due.branch and not any(c.method in FORKS and c.status == "ok" for c in self.calls):
            due = due.model_copy(update={"required": False})
        rivals = [call.args["answer"] for call in self.unrefused if call.role == Role.RIVAL]
        if rivals and due.answers is not None:
            due = due.model_copy(update={"answers": (*due.answers, *rivals)})
        return due

    def _by_input(self, emissions: list[Emission]) -> list[Emission]:
        """New input begins the workflow anew, so what was complete before it may fire once more.
        What was in flight may not: nobody knows that it has happened. An operator who cancels
        the run gives up all but the calls that stay open. A fork has dues of its own."""
        line, forked = [e for e in emissions if not e.branch], [e for e in emissions if e.branch]
        for sent in (c for c in self.unrefused if (c.method, c.role) == ("start", Role.REPEAT)):
            earlier = [call for call in self.calls if call.id < sent.id]
            done = {step for call in earlier if call.state for step in call.state.done}
            # The input may have had to wait for its turn behind one of these.
            ahead = {c.id for c in earlier if c.status == "ok" and c.ended_ns < sent.ended_ns}
            before = [e for e in line if e.at_ns < sent.began_ns or e.call in ahead]
            cancels = [c for c in self.unrefused if c.method == history.CANCEL and c.id < sent.id]
            complete = {
                effect
                for effect, e in {(e.step, e.item): e for e in before}.items()  # the last of each
                if e.step in done
                or e.call in ahead
                or any(e.at_ns < c.ended_ns and e.step not in (c.value or ()) for c in cancels)
            }
            line = [
                e.model_copy(update={"branch": f"{e.branch} after call {sent.id}"})
                if e not in before and (e.step, e.item) in complete
                else e
                for e in line
            ]
        return line + forked


class _Parts:
    """A trial, taken apart once, so that the time to judge it grows linearly with its runs."""

    def __init__(self, trial: TrialHistory) -> None:
        self.trial, self.measures = sites.what_counts(trial), _Measures.of(trial)
        self.begun_anew = sites.new_input(trial) is not None
        self.calls = group_by(trial.calls, lambda call: call.run)
        self.emissions = group_by(self.trial.emissions, lambda emission: emission.run)
        self.dues = group_by(self.trial.dues, lambda due: due.run)
        self.stages = dict(zip(trial.runs[::-1], self.measures.stage[::-1], strict=False))
        self.ending_leases = [one for one in self.measures.taken if one.ends_leases]


def runs_of(trial: TrialHistory) -> Iterator[RunHistory]:
    """All but the orders that were never sent."""
    parts = _Parts(trial)
    for name in trial.runs:
        if parts.stages.get(name) != "unsent" or name in parts.emissions:
            yield RunHistory(name, parts)


def _unrefused(calls: Sequence[Call]) -> Iterator[Call]:
    """The calls that may have changed the run. A gate also stops some that it has let in: their
    worker was replaced, or they came to an effect that an earlier call has left open."""
    status = ""
    for call in calls:
        came_to_a_doubt = call.error.startswith("InDoubt") and status != "in_doubt"
        if call.status != "refused" or call.error.startswith("LeaseLost") or came_to_a_doubt:
            yield call
        status = call.state.status if call.state else status
