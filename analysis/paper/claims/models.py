"""The claims about the formal models."""

from collections.abc import Iterator

from resumebench.analysis.history import Record
from resumebench.analysis.kinds.conformance.properties import spelled
from resumebench.analysis.paper.claims.claim import Claim, Measured
from resumebench.analysis.run import Published

# The model checks, which are no run folders. Each has a published table of its name.
CONTRACT, COMPANIONS = "contract", "companions"

_OUR_OWN = "Ours is written from a description of the paper's model, and checked at a small bound."


class ModelRun(Record, extra="allow"):
    title: str  # the fault or the variant that was switched on
    violated: list[str]
    distinct_states: int


class ModelCheck(Record, extra="allow"):
    """The output of a model check."""

    bounds: dict[str, int]
    checks: list[ModelRun]


def _same_fault_matrix(model: ModelCheck, published: Published) -> Measured:
    theirs = {row["fault"]: set(row["breaks"].split()) for row in published[CONTRACT]}
    ours = {check.title: set(check.violated) for check in model.checks}
    alike = sum(ours.get(fault) == broken for fault, broken in theirs.items())
    return Measured(f"{alike} of {len(theirs)} rows alike", alike == len(theirs), _OUR_OWN)


def _companion(title: str, breaks: list[str], where: str) -> Claim:
    def ours(model: ModelCheck, published: Published) -> Measured:
        [check] = [check for check in model.checks if check.title == title]
        alike = set(check.violated) == set(breaks)
        return Measured(_breaking(check.violated), alike, _OUR_OWN)

    rule = "Exactly the published properties break."
    return Claim(COMPANIONS, f"The model with {title}", rule, _breaking(breaks), ours, where)


def _breaking(names: list[str]) -> str:
    return f"breaks {'; '.join(sorted(map(spelled, names))) or 'nothing'}"


def claims(published: Published) -> Iterator[Claim]:
    yield Claim(
        CONTRACT,
        "The contract holds in the model, and each fault breaks what it should",
        "Without a fault and with each of six, exactly the published properties break.",
        f"{len(published[CONTRACT])} rows",
        _same_fault_matrix,
    )
    for row in published.get(COMPANIONS, ()):
        yield _companion(row["fault"], row["breaks"].split(), row["where"])
