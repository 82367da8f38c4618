"""The probes of the resume contract: which property each bears on, and how it is judged."""

from dataclasses import dataclass, replace

from resumebench.analysis.kinds.conformance import evidence, judging
from resumebench.analysis.kinds.conformance.evidence import Proof
from resumebench.analysis.kinds.conformance.judging import Judge


@dataclass(frozen=True)
class Probe:
    property: str
    case: str
    needs: Proof  # to count as `held`
    judge: Judge = judging.every_effect_once
    # The documented behaviour that would account for a repeat, and the steps that it may repeat.
    known_repeat: tuple[str, tuple[str, ...]] | None = None
    # Otherwise it varies what only LangGraph and its gates have, and runs only when asked for.
    standard: bool = True


_ABOVE = ("reruns_above_question", ("ask",))
_IN_FLIGHT = ("repeats_step_in_flight", ("pay",))
_FROM_THE_TOP = ("restarts_from_the_top", ("s1", "s2"))
_NEW_RUN = ("input_starts_new_run", ("s1", "s2", "pay"))
_RESTORED = ("restores_repeatedly", ("pay",))
_FORK = Probe("FD", "a fork with another answer", evidence.FORKED, judging.own_answer_per_branch)


def _race(case: str, standard: bool = False) -> Probe:
    return Probe("CO-e", case, evidence.RACED, known_repeat=_RESTORED, standard=standard)


def _resend(case: str, needs: Proof, standard: bool = True) -> Probe:
    return Probe("EO", case, needs, known_repeat=_NEW_RUN, standard=standard)


def _late(case: str) -> Probe:
    return Probe("routing", case, evidence.LATE_DUPLICATE, judging.second_question_stays_open)


def _client(case: str) -> Probe:
    return Probe("clients", case, evidence.DISTURBED, known_repeat=_IN_FLIGHT, standard=False)


def _as_published(name: str, case: str, needs: Proof, judge: Judge) -> Probe:
    return Probe(name, case, needs, judge, standard=False)


def _checkpoints(case: str) -> Probe:
    return _as_published("FD", case, evidence.ALL_ANSWERS_RAN, judging.own_answer_per_call)


def _new_input(case: str) -> Probe:
    return Probe("clients", case, evidence.DISTURBED_AND_RESENT, judging.paid_once, _NEW_RUN, False)


# The paper's own protocols, where ours differ from them or we had none.
AS_PUBLISHED = {
    "error-prefix": Probe(
        "PC",
        "s1 finishes and s2 raises; the run is restored",
        evidence.FAILED_AFTER_S1,
        judging.prefix_continued,
        _FROM_THE_TOP,
        standard=False,
    ),
    "error-resubmit": _resend("s2 raises; input sent again", evidence.FAILED_AFTER_S1, False),
    "fork-same-checkpoint": _checkpoints("one checkpoint is answered yes, and then no"),
    "fork-three-answers": _checkpoints("one checkpoint is answered a, b and c"),
    "fork-two-checkpoints": _checkpoints("two checkpoints are answered a, b, c and d in turn"),
    "unserialisable-state": _as_published(
        "CV", "the state holds a lock, and is saved", evidence.SERIALISED, judging.saving_raises
    ),
    "tampered-state": _as_published(
        "CV", "the stored state is damaged, and loaded", evidence.TAMPERED, judging.loading_raises
    ),
    "restore-twice": _as_published(
        "CO-e",
        "one saved state is loaded twice",
        evidence.RESTORED_TWICE,
        judging.every_effect_once,
    ),
    "separate-runs": _as_published(
        "CO-e",
        "4 processes answer 4 runs at once",
        evidence.SIDE_BY_SIDE,
        judging.every_effect_once,
    ),
    "write-orders": _as_published(
        "RD", "s1's two writes land in either order", evidence.BOTH_ORDERS, judging.same_decision
    ),
    "parallel-in-turn": _as_published(
        "routing",
        "two parallel questions, answered in turn",
        evidence.ANSWERED,
        judging.every_effect_once,
    ),
}

PROBES = {
    "cold-restart": Probe(
        "PC",
        "killed while parked; a new process answers",
        evidence.RESTARTED,
        known_repeat=_FROM_THE_TOP,
    ),
    "crash-prefix": Probe(
        "PC",
        "killed on entering s2, once s1 is stored",
        evidence.CRASHED,
        judging.prefix_continued,
        _FROM_THE_TOP,
    ),
    "interrupt": Probe("EO", "parked, then answered by another process", evidence.ANSWERED),
    "code-above-question": Probe(
        "EO", "an effect above the question, in its step", evidence.ANSWERED, known_repeat=_ABOVE
    ),
    "crash-continue": Probe(
        "EO", "killed on entering s2; asked to go on", evidence.CRASHED, known_repeat=_FROM_THE_TOP
    ),
    "crash-resubmit": _resend("killed on entering s2; input sent again", evidence.CRASHED),
    "resubmit-control": _resend("not killed; input sent again", evidence.RESUBMITTED),
    "tasks-crash-continue": Probe(
        "EO", "functional API: killed in s2; asked to go on", evidence.CRASHED, standard=False
    ),
    "tasks-crash-resubmit": _resend(
        "functional API: killed in s2; input sent again", evidence.CRASHED, standard=False
    ),
    "tasks-resubmit-control": _resend(
        "functional API: not killed; input sent again", evidence.RESUBMITTED, standard=False
    ),
    "kill-before-effect": Probe(
        "EO", "the winner is killed before its effect", evidence.KILLED, standard=False
    ),
    "kill-after-effect": Probe(
        "EO", "the winner is killed after its effect", evidence.KILLED, known_repeat=_IN_FLIGHT
    ),
    "frozen-owner": Probe(
        "EO",
        "the owner freezes, a successor finishes, the owner wakes",
        evidence.FROZEN,
        standard=False,
    ),
    "fork": _FORK,
    "fork-nested": replace(_FORK, case=f"{_FORK.case}, in a subgraph", standard=False),
    "invalid-write": Probe(
        "CV", "a step writes None into a list of strings", evidence.SPOILED, judging.write_refused
    ),
    "second-answer": Probe(
        "CO-c", "a rejection after the approval has run", evidence.RESENT, known_repeat=_RESTORED
    ),
    "conflicting-answers": Probe(
        "CO-c", "approve against reject, at once", evidence.RACED, known_repeat=_RESTORED
    ),
    "late-duplicate": _late("the first answer again, at the second question"),
    "late-duplicate-bare": _late("the first answer again, naming only the run"),
    "late-duplicate-one-step": _late("the first answer again; both questions in one step"),
    "answer-then-continue": Probe(
        "routing",
        "one of two questions answered, then asked to go on",
        evidence.CONTINUED,
        judging.second_question_stays_open,
    ),
    "unknown-id": Probe("routing", "an answer to an id that is not pending", evidence.STRAY),
    "duplicate": Probe(
        "CO-e", "the same answer again, after the end", evidence.RESENT, known_repeat=_RESTORED
    ),
    "race": _race("4 processes answer at once", standard=True),
    "race-threads": _race("8 threads answer on one saver"),
    "race-async": _race("4 processes answer through async savers"),
    "race-pool": _race("4 processes answer through connection pools"),
    "race-breakpoint": _race("4 processes pass a static breakpoint"),
    "race-recoveries": Probe(
        "CO-e", "4 processes recover a crashed run at once", evidence.RECOVERIES_MET, standard=False
    ),
    "twin-recoveries": Probe(
        "RD", "three runs crash alike, and are recovered", evidence.TWINS, judging.same_decision
    ),
    "fork-resent": Probe(
        "FI",
        "a retry, a fork, and the same fork again",
        evidence.FORK_RESENT,
        judging.own_answer_per_branch,
        _RESTORED,
    ),
    "crash-finishes": Probe(
        "liveness", "killed with the answer in hand", evidence.KILLED, judging.run_finished
    ),
    "node-error": Probe(
        "liveness",
        "the node raises once; another process retries",
        evidence.RAISED,
        judging.run_finished,
        standard=False,
    ),
    "status-read": Probe(
        "liveness", "a status page reads the parked run", evidence.PEEKED, judging.run_finished
    ),
    "two-questions": Probe(
        "liveness", "two questions, answered by two processes", evidence.ANSWERED
    ),
    "two-questions-one-step": Probe(
        "liveness", "two questions in one step, answered by two processes", evidence.ANSWERED
    ),
    "parallel-questions": Probe(
        "liveness", "two parallel questions, answered at once", evidence.RACED, judging.both_apply
    ),
    "rejection": Probe("consent", "a no, from another process", evidence.ANSWERED, standard=False),
    "changed-question": Probe(
        "consent",
        "the step proposes another amount on resume",
        evidence.PAID,
        standard=False,
    ),
    "input-after-crash": _new_input("killed inside the effect; new input"),
    "input-while-running": _new_input("new input while the effect is under way"),
    "input-after-cancel": _new_input("the task is cancelled inside the effect; new input"),
    "cancel-in-effect": _client("the task is cancelled inside the effect"),
    "stream-dropped": _client("the stream is dropped inside the effect"),
    "drain": _client("SIGTERM inside the effect, with a drain"),
    "answer-with-checkpoint": Probe(
        "clients", "an answer for a subgraph carries checkpoint_id", evidence.PAID, standard=False
    ),
    "replay-in-subgraph": Probe(
        "clients", "a replay from a checkpoint inside a subgraph", evidence.REPLAYED, standard=False
    ),
    **AS_PUBLISHED,
}

# The matrix shows these properties by circumstance, since most subjects fare differently in each.
CIRCUMSTANCES: dict[str, dict[str, tuple[str, ...]]] = {
    "EO": {
        "interrupt": ("interrupt",),
        "above": ("code-above-question",),
        "crash": ("crash-continue", "tasks-crash-continue", "kill-before-effect", "frozen-owner"),
        "resubmit": tuple(name for name in PROBES if "resubmit" in name),
        "in flight": ("kill-after-effect",),
    },
    "CO-c": {"in turn": ("second-answer",), "race": ("conflicting-answers",)},
    "CO-e": {
        "in turn": ("duplicate", "restore-twice"),
        "race": (*(name for name in PROBES if name.startswith("race")), "separate-runs"),
    },
    "CV": {
        "ill-typed": ("invalid-write",),
        "malformed": ("unserialisable-state", "tampered-state"),
    },
}
