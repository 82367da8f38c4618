"""The types of a trial's `measures`: what a protocol notes beside its calls, emissions and faults.

The history keeps them as one flat object. Each `Measures` is some of its keys: `Load.of(trial)`
reads them, and `trial.measures |= Load(...).as_json()` writes those that were given. Those of a
search are in `kinds/chaos/records.py`.
"""

from typing import Any, Literal, NamedTuple, Self

from pydantic import ConfigDict

from resumebench.analysis.history import Record, TrialHistory

# The runs of a probe that says no. "earlier" says it to the questions before the one being tried.
Part = Literal["yes", "no", "earlier"]
NotYes = Literal["no", "null", "empty answer", "unknown answer"]  # what such a probe sends


class Measures(Record):
    @classmethod
    def of(cls, trial: TrialHistory) -> Self:
        return cls.model_validate(trial.measures)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class Written(Record):
    """People edit these, so a misspelt field is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class Taken(Written):
    """What became of a step's fault, or of its client's misbehaviour."""

    run: str
    step: int  # its place among the run's steps
    name: str  # as the key `faults` has it
    at: str = ""
    worker: str = ""
    from_ns: int
    until_ns: int  # when it was healed
    missed: str = ""  # why it did not land. Otherwise the trial's `faults` have its proof.
    refused: bool = False  # the subject turned the misbehaviour away
    in_recovery: bool = False  # the request went on with a run that had been cut short
    ends_leases: bool = False  # a live worker may rightly lose its run meanwhile


class Disturbances(Measures):
    control: bool = False  # no fault was meant to land
    schedule: Any = None  # the steps that the trial followed
    taken: list[Taken] = []
    lease_s: float = 0
    may_catch: dict[str, int] | None = None  # by run, the errors raised in code that may catch them

    @property
    def meant_a_fault(self) -> bool:
        """Until every trial had a schedule, those with a fault had a list in its place."""
        if not isinstance(self.schedule, dict):
            return self.schedule is not None
        return any("fault" in step for steps in self.schedule["runs"] for step in steps)

    @property
    def landed(self) -> list[Taken]:
        return [taken for taken in self.taken if not taken.missed]


class Site(NamedTuple):
    """An effect, and the node that calls it."""

    step: str
    node: str = ""


class Said(Record):
    call: int
    question: int | None  # its number in a plain run, if it comes up there
    no: bool


class Walk(Record):
    """One run of a probe that says no."""

    run: str
    part: Part
    said: list[Said]

    def call_for(self, question: int | None) -> int | None:
        return next((one.call for one in self.said if one.question == question), None)


class Check(Measures):
    probe: str = ""
    questions: int = 0  # how many a plain run asks, where no reply shows which one was answered
    excused: list[Site] = []  # wrong in a plain run already, so only the control judges them
    unjudged: str = ""  # why the trial cannot show that all is well
    always: list[str] = []  # effects that are meant to fire whatever the answer
    after_a_no: list[str] | None = None  # a no's own. Where none are listed, those that no yes has.
    waived: list[str] = []
    waits: bool = False  # the check cannot play the operator, so a run may be left in doubt
    only_replies: bool = False  # no run can be read, so its state is what its replies have said
    ending: str = ""  # a digest of the state in which a plain run ends
    inputs_differ: bool = False  # between the runs of the trial
    suspect_keys: list[str] = []  # effects whose key has nothing of their input in it
    # Of the control:
    named: list[str] = []  # the effects that some input has to lead to
    parts: dict[str, list[str]] = {}  # by node or tool, the effects that it can reach
    ran: list[str] = []  # those that a plain run came to, if no reply says so
    framework: str = ""  # that of a recipe, if the program is known to use one
    gated: bool = False  # by an `Approvals` of its own
    faulty: list[Site] = []  # those same sites
    doubt: str = ""  # why no probe could pass
    silent: list[str] = []  # named effects that never fired
    fires: dict[str, int] = {}
    notes: list[str] = []
    untested: list[str] = []
    python: str | None = None
    # Of the probes of consent:
    walks: list[Walk] = []
    sent: NotYes = "no"

    def walks_of(self, part: Part) -> list[Walk]:
        return [walk for walk in self.walks if walk.part == part]


class Requests(Measures):
    requests: list[tuple[int, str, str]] | None = None  # those sent by HTTP: when, run, curl
    exits: int = 0  # of replicas that nobody had killed
    unanswered_questions: dict[str, int] = {}  # by finished run


class Conformance(Measures):
    probe: str
    documented: dict[str, str] = {}  # by behaviour, where the framework describes it
    one_process: bool = False


class Upgrade(Measures):
    open_error: str | None = None  # of the release that was to resume the run
    parked_fields: dict[str, Any] = {}
    due_fields: dict[str, Any] = {}  # what the payment has to see


class Stages(Measures):
    # How far the client of each order got. The orders are the trial's last runs.
    stage: list[Literal["unsent", "sent", "parked", "answered"]] = []


class Generator(Record):
    host: str
    cpu_share: float


class Load(Stages):
    """A list of times has an entry for each order. Instants count from `start_ns`."""

    due_us: list[int]
    late_us: list[int | None]
    answered_us: list[int | None]
    approval_us: list[int | None]
    service_us: list[int | None]
    sent_twice: int
    queued: int
    refusals: int
    errors: dict[str, int]
    locust: str  # its version
    generators: list[Generator]
    start_ns: int
    kills: int = 0  # as planned
    rate_per_s: float | None = None  # older runs have it only in their cell
    thought_us: list[int] = []
    background_requests: int = 0
    background_effects: int = 0  # those that named none of the orders
    background_errors: dict[str, int] = {}


class Search(Stages):
    """For the knee. The trial's orders are those of its loads, one load after another."""

    loads: list[Load] = []
    generators: list[Generator] = []


class Timed(Record):
    park_us: list[list[int]]  # by wave
    resume_us: list[list[int]]
    failed_resumes: int


class Overhead(Measures):
    arm: Timed
    stock: Timed
    counts: list[dict[Literal["statements", "commits", "round_trips"], int]] = []  # by resume


class Weight(Record):
    turn: int = 0
    rows: dict[str, int]  # by table
    bytes: dict[str, int]
    disk_bytes: int


class Growth(Measures):
    empty: Weight
    weighings: list[Weight]
    step_us: list[int]
