"""The claims about the formal models."""

from collections.abc import Iterator

from resumebench.analysis.history import Record
from resumebench.analysis.kinds.conformance.properties import spelled
from resumebench.analysis.paper.claim import Claim, Measured, row_of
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
    """Without a fault and with each of six, exactly the published properties break."""
    theirs = {row["fault"]: set(row["breaks"].split()) for row in published[CONTRACT]}
    ours = {check.title: set(check.violated) for check in model.checks}
    alike = sum(ours.get(fault) == broken for fault, broken in theirs.items())
    return Measured(f"{alike} of {len(theirs)} rows alike", alike == len(theirs), _OUR_OWN)


def _companion(model: ModelCheck, published: Published, fault: str) -> Measured:
    """Exactly the published properties break."""
    [ours] = [check.violated for check in model.checks if check.title == fault]
    theirs = row_of(published, COMPANIONS, fault=fault)["breaks"].split()
    return Measured(_breaking(ours), set(ours) == set(theirs), _OUR_OWN)


def _breaking(names: list[str]) -> str:
    return f"breaks {'; '.join(sorted(map(spelled, names))) or 'nothing'}"


def claims(published: Published) -> Iterator[Claim]:
    text = "The contract holds in the model, and each fault breaks what it should"
    yield Claim(CONTRACT, text, _same_fault_matrix, f"{len(published[CONTRACT])} rows")
    for row in published.get(COMPANIONS, ()):
        fault, breaks = row["fault"], _breaking(row["breaks"].split())
        text = f"The model with {fault}"
        yield Claim(COMPANIONS, text, _companion, breaks, row["where"], given={"fault": fault})
