"""What the rivals share: a call is made once for its key, and its result is replayed."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, urlencode

from resumebench.scenarios.subjects.interface import Effect, Refusal, Setup, Unsupported

Result = dict[str, Any]
SETTLED: Result = {}  # what an operator stores for a call that turns out to have happened
# The call under way, for a gate that stores its function's arguments and so takes only plain ones.
MAKE: ContextVar[Callable[[], Result]] = ContextVar("make")


class Rival:
    refusals: tuple[type[Exception], ...]  # how it turns a call away

    def once(self, key: str, make: Callable[[], Result]) -> Result:
        raise NotImplementedError

    def call(self, run: str, step: str, effect: Effect) -> None:
        def make() -> Result:
            effect()
            return {"answer": effect.answer}

        try:
            made = self.once(key_of(run, effect.name), make)
        except self.refusals as refusal:
            raise Refusal(refusal) from refusal
        # A real step would go on with the replayed result, so its caller would see that it lost.
        if made.get("answer", effect.answer) != effect.answer:
            raise Refusal("the call was made with another answer")


def key_of(run: str, name: str) -> str:
    return f"{run}/{name}"


def names_among(keys: list[str], run: str) -> list[str]:
    return [key.removeprefix(key_of(run, "")) for key in keys if key.startswith(key_of(run, ""))]


def ledger_of(setup: Setup) -> str:
    """A SQLite file beside the subject's, or the URL of the subject's Postgres schema."""
    if setup.backend == "sqlite":
        return f"{setup.address}.ledger"
    if setup.backend != "postgres":
        raise Unsupported(f"{setup.gate} needs the backend sqlite or postgres")
    from psycopg.conninfo import conninfo_to_dict

    return f"postgresql://?{urlencode(conninfo_to_dict(setup.address), quote_via=quote)}"
