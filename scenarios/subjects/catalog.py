"""The subjects that can be named, and what each needs installed. It imports no framework."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# Set in every worker, whichever subject it holds. None unsets a name.
NO_TELEMETRY: Mapping[str, str | None] = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "LANGCHAIN_TRACING": None,
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
}

# What a gate needs beside the subject's environment. resumegate travels with the worker.
GATES: Mapping[str, tuple[str, ...]] = {
    "none": (),
    "resumegate": (),
    "remit": ("remit-contract==0.1.2",),
}


@dataclass(frozen=True)
class Entry:
    about: str
    module: str
    package: str = ""  # the distribution that `NAME==VERSION` pins
    companions: tuple[str, ...] = ()
    paper_pins: Mapping[str, str] = field(default_factory=dict)
    backends: tuple[str, ...] = ("sqlite", "postgres")  # the first is the default
    gates: tuple[str, ...] = ("none",)
    env: Mapping[str, str | None] = field(default_factory=dict)


SUBJECTS: Mapping[str, Entry] = {
    "langgraph": Entry(
        about="LangGraph on its own SQLite and Postgres savers",
        module="resumebench.scenarios.subjects.langgraph",
        package="langgraph",
        companions=(
            "langgraph-checkpoint",
            "langgraph-checkpoint-sqlite",
            "langgraph-checkpoint-postgres",
            "psycopg[binary,pool]",
        ),
        paper_pins={
            "langgraph": "1.2.9",
            "langgraph-checkpoint": "4.1.1",
            "langgraph-checkpoint-sqlite": "3.1.0",
            "langgraph-checkpoint-postgres": "3.1.0",
            "psycopg": "3.3.4",
        },
        gates=tuple(GATES),
    ),
}
