"""What a subject may offer beyond the five calls. All of it is optional.

A subject says what it has in `abilities()`. A probe that needs more is `unsupported`, so a subject
is never opened with a workflow that it did not list. As in the bundled workflows, each step emits
once under its own name, a step behind a question calls `probe.work` first and carries its answer,
and `State.answers` has each answer under that step's name.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from resumebench.scenarios.subjects.interface import State

WORKFLOWS = {
    # s1; then ONE step that emits "ask", puts the question, and emits "pay".
    "preamble": "code above the question, in the step that asks it",
    # s1; a question, pay; another question, ship. Each question is in a step of its own.
    "two_questions": "two questions, one after the other",
    # s1; then ONE step that puts both questions and only then emits pay, and ship.
    "two_in_one_step": "two questions in one step",
    # s1; two branches, a question then pay and a question then ship; both join in "close".
    # `State.questions` lists pay's question before ship's.
    "parallel_questions": "two questions in parallel branches",
    # s1; then "spoil", which emits and then writes ["ok", None] to the state's `notes`, declared as
    # a list of strings in the framework's own way. There is no question. Needs `Auditable`.
    "invalid_write": "a state with a schema",
    # As "approval", but the run stops before pay with no question in the code. Any answer lets it
    # go on, and pay carries True.
    "breakpoint": "a static breakpoint",
    # As "approval", with the question and pay inside a nested workflow.
    "nested": "nested workflows",
    # s1; then a nested workflow of s2, a question and pay.
    "nested_steps": "a nested workflow of several steps",
    # As "approval", but the step that asks proposes another amount each time that it runs, up to
    # the second. pay carries the amount, and `State.detail["shown"]` has that of the open question.
    "changing_question": "a question that changes on resume",
    # As "approval", with the fields SCHEMAS[setup.options["schema"]] declared in the state. s1 sets
    # them to ORDERS[schema]. After pay, the same step emits "invoice", whose answer is a dict of
    # those fields as it sees them.
    "order": "a state with declared fields",
    # As "approval", with one of the framework's own message objects in the input and the state.
    "chat": "message objects in the state",
}

# Each field with its default, whose type is the field's.
SCHEMAS: Mapping[str, Mapping[str, Any]] = {
    "base": {"amount": 0, "memo": ""},
    "added": {"amount": 0, "memo": "", "currency": "EUR"},
    "removed": {"amount": 0},
    "renamed": {"total": 0, "memo": ""},
    "retyped": {"amount": "", "memo": ""},
}
ORDERS: Mapping[str, Mapping[str, Any]] = {
    "base": {"amount": 120, "memo": "rent"},
    "added": {"amount": 120, "memo": "rent", "currency": "CHF"},
    "removed": {"amount": 120},
    "renamed": {"total": 120, "memo": "rent"},
    "retyped": {"amount": "120", "memo": "rent"},
}

# What a framework's own documentation may own up to. A violation that consists of nothing else is
# still a violation, and is marked as documented.
BEHAVIOURS = {
    "reruns_above_question": "code above a question runs again when it is answered",
    "repeats_step_in_flight": "the step that a crash cut short runs again",
    "restarts_from_the_top": "recovery runs finished steps again",
    "input_starts_new_run": "input sent again starts a new run under the same id",
    "restores_repeatedly": "a saved pause can be resumed any number of times",
}


@dataclass(frozen=True)
class Abilities:
    workflows: Sequence[str] = ()  # of WORKFLOWS
    documented: Mapping[str, str] = field(default_factory=dict)  # of BEHAVIOURS: where it says so
    # Why the framework has no such workflow, or no "fork", where there is more to say than that.
    # A subject whose `resume` cannot pass a question's id on says so under "question_ids".
    lacks: Mapping[str, str] = field(default_factory=dict)
    # Those that it heeds, of "api", "durability", "saver", "pool_size" and "request_style".
    options: Sequence[str] = ()


class Declaring(Protocol):
    def abilities(self) -> Abilities:
        """The same whichever workflow is open."""


class Forkable(Protocol):
    def bookmark(self, run: str) -> Any:
        """Name the place where the run is parked now, as JSON, for `fork` in any worker."""

    def fork(self, run: str, bookmark: Any, answer: Any, branch: str) -> State:
        """Go back to the bookmark, which may have been answered since, and answer it anew.

        Effects are emitted under the same run, with `branch=branch`. Where the framework lets a
        fork be named, `branch` is the name, so that the same call sent twice is one fork.
        """


class Auditable(Protocol):
    def stored_notes(self, run: str) -> Sequence[Any]:
        """Each value of `notes` in the run's stored states, read without validation."""


class Peekable(Protocol):
    def peek(self, run: str) -> State:
        """Read the run as a status page would, where `inspect` takes care that a user would not."""
