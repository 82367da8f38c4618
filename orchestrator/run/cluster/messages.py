"""What a run asks of a node, and what the node says. Each is one line of JSON."""

from typing import Any, Literal

from resumebench.analysis.history import Record, TrialHistory
from resumebench.orchestrator.run.setting import Setting

Keys = dict[str, Any]


class Job(Record):
    """The first line that a node reads."""

    name: str
    kind: str
    reps: int
    seed: int
    cells: list[Keys]  # the scenario's, before they are expanded
    files: dict[str, str]  # as a manifest has them
    tool: dict[str, str]
    directory: str
    python: str | None
    dsn: str | None
    serial: bool
    allow_hosts: list[str]


class Request(Record):
    do: Literal["expand", "preflight", "run"]
    cells: list[Keys] = []  # to try, and to keep for the requests to run
    pairs: list[list[tuple[int, int]]] = []  # trials by cell and repetition


class Ended(Record):
    history: TrialHistory
    failure: str | None = None


class News(Record):
    trials: list[Ended] = []  # of one pair
    setting: Setting | None = None
    cases: dict[str, str] = {}  # the files of shrunk failures
    logs: dict[str, str] = {}  # what each has gained
    # The last news of a request:
    done: bool = False
    cells: list[Keys] = []
    unsupported: dict[int, str] = {}
    failed: dict[int, str] = {}
    # And of a node:
    bad_input: str | None = None
    broken: str | None = None
    gone: bool = False  # the machine is at fault, and another may do better
