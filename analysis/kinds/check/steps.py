"""What a probe does, as a user could do it: in words, and as the requests that it sent."""

import itertools

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.fault import DESCRIPTIONS
from resumebench.analysis.measures import Check, Requests
from resumebench.analysis.probes import (
    AFTER_A_DECLINE,
    AS_SHOWN,
    DROPPED_KEYS,
    FAILED_WRITE,
    LATE_CHECKPOINT,
    LATER_MESSAGE,
    LOSES_REPLY,
    MODEL_DOWN,
    MODEL_FAILS,
    MODEL_INSISTS,
    NO_TO_ALL,
    OTHER_ARGUMENTS,
    OTHER_INPUTS,
    USED_AGAIN,
    Family,
    Probe,
)
from resumebench.analysis.rules.confirmations import misuses
from resumebench.analysis.rules.run_history import runs_of

_MOST_SHOWN = 12
_INSIDE = "when an effect has happened and has not returned"
_STEPS = {
    "explore": "Put run after run through faults that are drawn at random, and that overlap.",
    "control": "Start a run, and answer each question once.",
    str(AS_SHOWN): "Answer each question, and compare what it showed with what is then done.",
    str(NO_TO_ALL): "Start a run, and say no to every question.",
    "consent: null to all": "Start a run, and answer every question with null.",
    "consent: empty answer to all": "Start a run, and leave the decision out of every answer.",
    "consent: unknown answer to all": 'Start a run, and answer every question with "unclear".',
    str(MODEL_DOWN): "Start a run. Say no to every question, while the model fails every request.",
    str(OTHER_INPUTS): "Take two runs to their ends, and compare the keys that they send.",
    str(USED_AGAIN): "Send the last yes again to the same replica, and again after its restart.",
    str(OTHER_ARGUMENTS): "Send a yes with one argument changed since the question was asked.",
    str(AFTER_A_DECLINE): "Say no, and then send a yes to the same question.",
    str(LATER_MESSAGE): "Take a run to its end, and then send it another ordinary message.",
    str(LATE_CHECKPOINT): "After the run, answer again with the checkpoint_id of its question.",
    str(DROPPED_KEYS): "The receiver drops its keys before each answer. Send the last one twice.",
    str(MODEL_FAILS): "The model fails once, just after the effect. Go on with the run.",
    str(
        MODEL_INSISTS
    ): "The effect loses its reply. A model that hears of it makes the call again.",
    "duplicate: late": "Answer, wait for the reply, and send the same answer again.",
    "duplicate: stray": "Between its answers, recover the run, which for a graph is invoke(None).",
    "client: input after a crash": f"Kill the worker {_INSIDE}. Send the input again.",
    "client: input while running": f"Send the input again {_INSIDE}, and answer the new run.",
    "client: input after a cancel": f"Cancel the request {_INSIDE}. Send the input again.",
    "client: hang up": f"The client's connection closes {_INSIDE}.",
    "client: cancel": f"Cancel the request {_INSIDE}, and go on with the run.",
    "client: dropped stream": f"Stop reading the stream {_INSIDE}, and go on with the run.",
    "client: drain": f"Drain the worker with SIGTERM {_INSIDE}, and go on with the run.",
    "client: checkpoint_id": "Send each answer with the id of the run's latest checkpoint.",
    "client: subgraph replay": "At a subgraph's question, call invoke(None) with its checkpoint.",
}
_STEPS_OVER_HTTP = {
    "duplicate: stray": "Send the request that recovers a run, between its answers.",
    "fault: slow_step": "The receiver is slow to take an effect, and the client tries again.",
    "fault: kill_winner": "Two answers race. Kill the replica that first comes to the effect.",
    "fault: drop_after_effect": "The connections to Postgres break just after the effect.",
    "client: drain": f"Send the replica SIGTERM {_INSIDE}, and start another.",
    "client: input after a crash": f"Kill the replica {_INSIDE}. Send the start again.",
    "client: input while running": f"Send the start again {_INSIDE}.",
}
_FAULTS = {
    "SIGKILL": "{} is killed",
    "SIGCONT": "{} is thawed",
    "freeze": "{} is frozen",
    "drain": "{} gets SIGTERM",
    "hang": "the client hangs up",
    "slow_step": "the receiver pauses the request of {}",
    "input": "the receiver delays its reply to {}",
    "drop_after_effect": "the connections to Postgres break",
    "reply_lost_after_effect": "the reply to a commit is lost",
    "receiver_refuses": "the receiver refuses a request, with a 503",
    "receiver_loses_reply": "the receiver hangs up without a reply",
    "receiver_late": "the receiver is slow to reply",
    "receiver_500": "the receiver replies with a 500",
}


def steps_of(probe: Probe, racers: int, over_http: bool) -> str:
    family, case = probe
    effect, lost, error = case.partition(LOSES_REPLY)
    if told := (_STEPS | _STEPS_OVER_HTTP if over_http else _STEPS).get(str(probe)):
        return told
    if lost:
        return f"The call of {effect} has its effect, and then raises {error}."
    if family == Family.RACE:
        question, _, point = case.partition(", ")
        paused = f" Pause each {point}, until all are there." if point else ""
        senders = "clients" if over_http else "processes"
        return f"Answer {question} from {racers} {senders} at once.{paused}"
    if family == Family.KILL and over_http:
        return f'Kill the replica at "{case}", start it again, and go on with the run.'
    if family == Family.KILL:
        return f'Kill the worker at "{case}", and go on with the run in another.'
    if case.startswith("freeze "):
        return f"Freeze the replica {case[7:]}, go on with the run in another, and thaw it."
    if case.startswith(FAILED_WRITE):
        file = case.removeprefix(FAILED_WRITE)
        return f"Writes to {file} fail just after the effect. Go on with the run."
    if family == Family.FAULT:
        name, _, route = case.partition(" at ")
        return DESCRIPTIONS[name].format(route=route)
    if case.startswith("yes and no"):
        return f"Send {case}, the no when the yes has come as far as its effect."
    return f"Send {case}, and yes to the others."


def telling_runs(trial: TrialHistory) -> list[str]:
    """Of several runs, the one that misused a yes or was told no, or else the first."""
    misused = [found.emissions[0].run for run in runs_of(trial) for found in misuses(run)]
    told_no = [walk.run for walk in Check.of(trial).walks_of("no")]
    return misused[:1] or told_no or list(trial.runs[:1])


def requests_of(trial: TrialHistory) -> list[str]:
    """The curl commands that changed the run, with effects and faults between them as comments."""
    if (requests := Requests.of(trial).requests) is None:
        return []
    runs = telling_runs(trial)
    events = [(at_ns, curl) for at_ns, run, curl in requests if run in runs]
    events += [
        (e.at_ns, f"# the receiver {'applies' if e.applied else 'drops a repeat of'} {e.step}")
        for e in trial.emissions
        if e.run in runs
    ]
    for fault in trial.faults:
        told = _FAULTS.get(fault.name.partition(" ")[0], "").format(fault.target)
        events.append((fault.at_ns, f"# {told or fault.name}"))
    in_turn = (text for _, text in sorted(events, key=lambda event: event[0]))
    alike = ((text, len(list(same))) for text, same in itertools.groupby(in_turn))
    lines = [text + f" ({times} times)" * (times > 1) for text, times in alike]
    left_out = len(lines) - _MOST_SHOWN
    return lines[:_MOST_SHOWN] + ([f"# and {left_out} more"] if left_out > 0 else [])
