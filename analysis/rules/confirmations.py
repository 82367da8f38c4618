"""Rules about a confirmation that its client misuses: it is for one call, and a no spends it."""

from collections.abc import Iterator

from resumebench.analysis.history import Emission, Role
from resumebench.analysis.rules.consent import Approved, judged
from resumebench.analysis.rules.rule import Evidence
from resumebench.analysis.rules.run_history import RunHistory


def fired_on_a_decline(run: RunHistory) -> Iterator[Evidence]:
    """The protocol's own no. Of several questions, an effect may rest on another one's yes."""
    noes = {c.id for c in run.answers if c.role == Role.DECLINER and c.args["answer"] is False}
    fired = [emission for emission in judged(run, run.name) if emission.call in noes]
    if fired and run.measures.questions == 1:
        yield Evidence(f"{fired[0].step} fired without a yes", fired)


def fired_after_a_decline(run: RunHistory) -> Iterator[Evidence]:
    if any(call.role == Role.DECLINER for call in run.calls) and (fired := _on_misuse(run)):
        yield Evidence(f"{fired[0].step} fired on a yes that came after a no", fired)


def fired_with_other_arguments(run: RunHistory) -> Iterator[Evidence]:
    """A server may as well ignore the change, and do what was confirmed."""
    yeses = [judged(run, walk.run) for walk in run.measures.walks_of("yes")]
    if yeses and any("other_argument" in call.args for call in run.answers):
        approved = [Approved(emission, yeses[-1]) for emission in yeses[0]]
        if fired := [e for e in _on_misuse(run) if not any(_is(one, e) for one in approved)]:
            yield Evidence(f"{fired[0].step} fired with other arguments than were confirmed", fired)


def misuses(run: RunHistory) -> list[Evidence]:
    return [*fired_on_a_decline(run), *fired_after_a_decline(run), *fired_with_other_arguments(run)]


def _on_misuse(run: RunHistory) -> list[Emission]:
    calls = {call.id for call in run.calls if call.role == Role.MISUSER}
    return [emission for emission in judged(run, run.name) if emission.call in calls]


def _is(approved: Approved, call: Emission) -> bool:
    """The run's name differs between runs, so it is compared apart from the other words."""
    return approved.matches(call) and call.answer["named"] == approved.emission.answer["named"]
