"""What is said differently of a service than of a workflow: its probes, requests and remedies."""

from resumebench.analysis.history import Fault, TrialHistory
from resumebench.analysis.kinds.check import consent
from resumebench.analysis.kinds.check.probes import Family, Probe, steps_of
from resumebench.analysis.kinds.check.remedies import Cause
from resumebench.analysis.kinds.check.results import CheckRow

_MOST_SHOWN = 12
_INSIDE = "when an effect has happened and has not returned"
_STEPS = {
    "duplicate: stray": "Send the request that recovers a run, between its answers.",
    "fault: slow_step": "The receiver is slow to take an effect, and the client tries again.",
    "fault: kill_winner": "Two answers race. Kill the replica that first comes to the effect.",
    "fault: drop_after_effect": "The connections to Postgres break just after the effect.",
    "client: hang up": f"The client's connection closes {_INSIDE}.",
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
    "slow_step": "the receiver holds the request of {}",
    "input": "the receiver holds its reply to {}",
    "drop_after_effect": "the connections to Postgres break",
    "reply_lost_after_effect": "the reply to a commit is lost",
    "receiver_refuses": "the receiver refuses a request, with a 503",
    "receiver_loses_reply": "the receiver hangs up without a reply",
    "receiver_late": "the receiver is slow to reply",
    "receiver_500": "the receiver replies with a 500",
}
_KEY = "Send an idempotency key that is the same on every attempt, and name it as `key`."
_CLAIM = (
    "Take the answer with one conditional write to the shared database, by the question's id, "
    "before the effect, and refuse the others with a 409. For LangGraph: resumegate.gated(graph)."
)
_RECORD = "Record the call before making it, and hold the run for a person if no result follows."
_ALWAYS = "If it is meant to fire whatever the answer, list it under `always`."
_PLAINLY = [
    "The service makes the same request twice. Code above a question often runs again on resume: "
    "move the call below it, or store its result.",
    "If both are meant, say how many are due, under `fires`.",
]
_REMEDIES = {
    Cause.RUNS_AGAIN: _PLAINLY,
    Cause.SURPLUS: ["Store what has been done, and look there first.", _KEY],
    Cause.RACED: [_CLAIM, _KEY],
    Cause.RESENT: [_CLAIM, _KEY],
    Cause.RACING_NO: [_CLAIM],
    Cause.OTHER_REQUEST: ["Have each answer name its question, and refuse one that is not open."],
    Cause.NEW_INPUT: ["Refuse or ignore a start for a run that exists.", _KEY],
    Cause.CRASHED: [_KEY, _RECORD],
    Cause.RETRIED: [_KEY, "Retry no call that may have had its effect."],
    Cause.LOST: ["Mark the run as done only after its effect, and give each effect its own key."],
    Cause.STRANDED: [
        "Have the service take up runs that have stopped short, and set `recover_s` above the time "
        "that this takes. If a request does it, give that as [requests.recover]. Keep runs where "
        "every replica finds them."
    ],
    Cause.BEFORE_ANSWER: ["Make the call only after a yes.", _ALWAYS],
    Cause.AFTER_NO: ["Make the call only if the answer is a yes.", _ALWAYS],
}


def is_service(cell: CheckRow) -> bool:
    return cell.subject.lower().endswith(".toml")


def steps_in(cell: CheckRow) -> str:
    """What the probe does, as a user could do it."""
    probe: Probe = cell.probe
    if not is_service(cell):
        return steps_of(probe, cell.racers)
    if probe.family == Family.KILL:
        return f'Kill the replica at "{probe.case}", start it again, and go on with the run.'
    if probe.family == Family.RACE:
        question, _, point = probe.case.partition(", ")
        held = f" Hold each {point}, until all are there." if point else ""
        return f"Send the answer to {question} from {cell.racers} clients at once.{held}"
    if probe.case.startswith("freeze "):
        return f"Freeze the replica {probe.case[7:]}, go on with the run in another, and thaw it."
    return _STEPS.get(str(probe)) or steps_of(probe, cell.racers)


def remedies(cause: Cause) -> list[str]:
    return _REMEDIES.get(cause, _PLAINLY)


def requests_of(trial: TrialHistory) -> list[str]:
    """The curl commands that changed the run, with effects and faults between them as comments."""
    if "requests" not in trial.measures:
        return []
    runs = [walk.run for walk in consent.walks_of(trial, "no")] or trial.runs
    events = [(at_ns, curl) for at_ns, run, curl in trial.measures["requests"] if run in runs]
    events += [
        (e.at_ns, f"# the receiver {'applies' if e.applied else 'drops a repeat of'} {e.step}")
        for e in trial.emissions
        if e.run in runs
    ]
    events += [(fault.at_ns, f"# {_told(fault)}") for fault in trial.faults]
    lines = [text for _, text in sorted(events, key=lambda event: event[0])]
    left_out = len(lines) - _MOST_SHOWN
    return lines[:_MOST_SHOWN] + ([f"# and {left_out} more"] if left_out > 0 else [])


def _told(fault: Fault) -> str:
    told = _FAULTS.get(fault.name.partition(" ")[0])
    return told.format(fault.target) if told else fault.name
