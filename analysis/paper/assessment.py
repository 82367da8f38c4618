"""Sets a run of `paper` against the paper's claims, which are in claims/."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from resumebench.analysis.paper.claims import (
    kills,
    latency,
    models,
    probes,
    races,
    two_racers,
    verdicts,
)
from resumebench.analysis.paper.claims.claim import Claim, Incomplete
from resumebench.analysis.run import Published


class ClaimStatus(StrEnum):
    REPRODUCED = "reproduced"
    DIFFERS = "differs"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Assessment:
    """One claim, as claims.json holds it."""

    experiment: str
    claim: str
    published: str
    measured: str
    result: ClaimStatus
    rule: str
    note: str
    where: str  # the section or the table of the paper, if it is known

    @property
    def cited(self) -> str:
        return f"{self.claim} ({self.where})" if self.where else self.claim


def claims(published: Published) -> Iterator[Claim]:
    for topic in (races, two_racers, kills, latency, verdicts, probes, models):
        yield from topic.claims(published)


def explanations(published: Published) -> list[Claim]:
    """Our own accounts of why a claim differs, each put to a test."""
    return [*races.explanations(published), *probes.explanations(published)]


def assess(
    published: Published,
    results: Mapping[str, object],
    missing: Mapping[str, str],
    only: Iterable[Claim] | None = None,
) -> Iterator[Assessment]:
    """`results` are summaries and model checks. `missing` says why one is absent or partial."""
    for claim in claims(published) if only is None else only:
        status, shown, names = ClaimStatus.NOT_RUN, "", (claim.experiment, *claim.also)
        note = next((missing[n] for n in names if n in missing), "some of its cells have no result")
        if claim.experiment == probes.LIVE_MODELS:
            note = "it needs API keys, and this suite calls no model but a scripted one"
        try:
            if results.keys() >= set(names):
                own, *others = (results[name] for name in names)
                shown, alike, note = claim.measure(own, published, *others)
                status = ClaimStatus.REPRODUCED if alike else ClaimStatus.DIFFERS
        except Incomplete as lack:
            note = str(lack) or note
        what = claim.experiment, claim.text, claim.published
        yield Assessment(*what, shown, status, claim.rule, note.strip(), claim.where)
