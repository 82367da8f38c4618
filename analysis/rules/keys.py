"""Rules about idempotency keys. A receiver takes two calls with one key for one call."""

from collections.abc import Iterator

from resumebench.analysis.history import Emission
from resumebench.analysis.probes import OTHER_INPUTS
from resumebench.analysis.rules.rule import Evidence
from resumebench.analysis.rules.run_history import RunHistory
from resumebench.analysis.sites import made


def key_with_other_arguments(run: RunHistory) -> Iterator[Evidence]:
    """A receiver such as Stripe refuses the second call. One that does not drops it."""
    first: dict[str, Emission] = {}
    for emission in (e for e in run.emissions if e.key is not None):
        if names := _differences(first.setdefault(str(emission.key), emission), emission):
            yield Evidence(f"{emission.step} sent one key with two values of {names}", [emission])
            return


def key_of_another_input(run: RunHistory) -> Iterator[Evidence]:
    if run.measures.probe != str(OTHER_INPUTS):
        return
    earlier = run.trial.runs[: run.trial.runs.index(run.name)]
    used = {e.key: e for e in run.trial.emissions if e.run in earlier and e.key is not None}
    for emission in (e for e in run.emissions if e.key in used):
        if run.measures.inputs_differ or _differences(used[str(emission.key)], emission):
            yield Evidence(f"{emission.step} sent one key for two different inputs", [emission])


def _differences(one: Emission, other: Emission) -> str:
    if one is other:
        return ""
    ours, theirs = made(one).fields, made(other).fields
    return ", ".join(name for name in ours | theirs if ours.get(name) != theirs.get(name))
