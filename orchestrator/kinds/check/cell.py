"""The keys of a check. The user's JSON is kept as text, since a list would multiply the cells."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import Field

from resumebench.analysis.probes import Family
from resumebench.orchestrator.faults.named import FaultKeys, hits_other_trials
from resumebench.orchestrator.lab.cell import MOST_RACERS, Number
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.scenarios.receiver.messages import ROUTE
from resumebench.scenarios.subjects.catalog import SUBJECTS

EVERY_PROBE = "all"
LONGEST_SEARCH_S = 3600
_DECODED = ("returns", "factories", "statuses", "model")


class CheckCell(FaultKeys):
    takes_a_service = True

    target: str  # FILE.py:NAME or MODULE:NAME
    root: str = ""  # the project's folder, if a langgraph.json says so
    input: str = "{}"
    answers: str = "[true]"
    effects: str = "{}"  # MODULE:FUNCTION, or a route such as "POST /refunds", by name
    returns: str = "{}"  # by name; "" is for all others
    factories: str = "{}"  # likewise: MODULE:FUNCTION, which makes what is returned
    statuses: str = "{}"  # of the receiver's replies, by route
    model: str = "null"  # its script
    env: str = "{}"  # a secret's value is null here
    secret_env: Annotated[str, Field(exclude=True, repr=False)] = "{}"
    keep_saver: bool = False
    offline: bool = False
    allow_hosts: str = "[]"
    allow_programs: str = "[]"
    key: str = ""  # the argument that is an idempotency key
    config: str = "null"
    context: str = "null"
    rejects: str = "[]"
    always: str = "[]"  # the names of effects
    fires: str = "{}"  # by name
    raises: str = "[]"  # each MODULE:CLASS
    racers: Annotated[int, Field(ge=2, le=MOST_RACERS)] = 2
    answer_by: Literal["thread", "ticket"] = "thread"
    saver: Literal["auto", "sync", "async"] = "auto"
    probe: Annotated[str, Field(max_length=300)] = EVERY_PROBE
    explore_s: Annotated[Number, Field(ge=0, le=LONGEST_SEARCH_S)] = 0  # of the random search

    def options(self) -> dict[str, Any]:
        key = self.key or ("idempotency_key" if self.sink == "idempotent" else "")
        return {
            **super().options(),
            **self.model_dump(include={"input", "config", "context", "keep_saver"}),
            "name": self.target.rpartition(":")[2],
            "effects": {n: r for n, r in json.loads(self.effects).items() if not ROUTE.match(n)},
            "routes": self.routes(),
            "receiver": self.has_receiver(),
            **{name: json.loads(getattr(self, name)) for name in _DECODED},
            "key": key,
            "unsynced": True,
            "saver": "async" if self.saver == "async" else "sync",
        }

    def routes(self) -> list[str]:
        return [name for name in json.loads(self.effects) if ROUTE.match(name)]

    def has_receiver(self) -> bool:
        texts = (self.env, self.input, self.config, self.context)
        return any("{receiver}" in text for text in texts)

    def around(self) -> dict[str, Any]:
        """What must be in place before the workflow's libraries are imported."""
        return {
            "env": json.loads(self.env) | json.loads(self.secret_env),
            "offline": self.offline,
            "hosts": json.loads(self.allow_hosts),
            "programs": json.loads(self.allow_programs),
        }

    def module(self) -> str | None:
        """Made for each host, which has the project in a place of its own."""
        if self.is_service():
            return None
        made_of = f"{self.root} {self.target} {self.backend} {self.env} {self.offline}"
        return f"resumebench_check_{hashlib.sha256(made_of.encode()).hexdigest()[:12]}"

    def unsupported(self) -> str | None:
        if self.is_service():
            return super().unsupported()
        if parse_subject(self.subject).entry is not SUBJECTS["langgraph"]:
            return "only LangGraph workflows can be checked"
        if self.gate not in ("none", "resumegate"):
            return f"a check runs with no gate or with resumegate, not with {self.gate}"
        if self.gate == "resumegate" and self.durability not in ("default", "sync"):
            return f"resumegate forces sync durability, so this is not {self.durability}"
        if self.routes() and not self.has_receiver():
            return (
                f"nothing points the workflow at the receiver, so {self.routes()[0]} would go to "
                "the real one. Add --env NAME={receiver}, with the variable that has its URL"
            )
        return super().unsupported()

    def idempotent_sink(self) -> bool:
        """A call has a key only where the user has said that the receiver honours it."""
        return True

    def needs_own_store(self) -> bool:
        """No worker serves twice, because the user's modules would remember."""
        return not self.is_service()

    def runs_first(self) -> bool:
        return self.probe == Family.CONTROL

    def asleep_ms(self) -> float:
        if self.keep_saver or self.is_service() or self.probe == Family.EXPLORE:
            return 0  # it has the user's database, the replicas or the servers to itself
        waits = self.gate != "none" and self.probe.startswith((Family.KILL, "client: input after"))
        return 1000 * self.lease_s if waits else super().asleep_ms()

    def may_overlap(self) -> bool:
        """Behind the gate, a lease is timed."""
        alone = self.runs_first() or self.keep_saver or hits_other_trials(self.fault)
        alone |= self.probe == Family.EXPLORE
        return self.needs_own_store() and self.gate == "none" and not alone

    def busy_ms(self) -> float:
        return 60
