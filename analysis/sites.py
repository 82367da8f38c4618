"""Where a user's code calls an effect or `interrupt()`, and how those calls are counted.

Tasks get new ids in every run, and on every branch that a race opens. So effects are counted by
site: a site that is due three calls may make three, and a fourth is a repeat.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from resumebench.analysis.history import (
    MESSAGE,
    Call,
    Due,
    Emission,
    Record,
    Role,
    TrialHistory,
    group_by,
)
from resumebench.analysis.measures import Check, Site
from resumebench.analysis.points import Point
from resumebench.analysis.probes import Family


class Word(NamedTuple):
    """Two digests. Other ways to write the same amount or name share the loose one."""

    exact: str
    loose: str


class _Caller(Record):
    node: str = ""
    source: str = ""  # FILE:LINE
    code: str = ""  # that line
    call: str = ""  # the whole expression
    tool: str = ""  # the name of the tool that it runs in
    agent: bool = False  # that tool is one of LangChain's create_agent
    words: str | None = None  # of the arguments, or of the question

    def split_words(self) -> list[Word]:
        return [Word(*word.split("/")) for word in (self.words or "").split()]


class Made(_Caller):
    """The `answer` of an emission."""

    arguments: str = ""  # one digest of them all
    payment: str = ""  # and one without the key. Two calls that share it do the same thing.
    fields: dict[str, list[str]] = {}  # by the name of an argument, digests of its values
    key_of_input: bool = True  # its key contains a text of the input or of another argument
    key_of_clock: bool = False  # its key has the date in it
    unjudged: str = ""  # why the probe could not do to it what it was meant to
    once: bool = False  # inside resumegate's `once`
    awaited: bool = False
    retried: bool = False  # by a decorator on the effect itself
    marker: bool = False
    http: bool = False  # a request to the receiver
    item: str | None = None  # the worker's own, if the emission has been named after its due


class Put(_Caller):
    """An entry of `detail["put"]` in the reply to a request."""

    place: str = ""  # the task, and the question's number in it
    answered: bool = False  # or else the call stopped the node
    by_a_library: bool = False


def has_a_caller(emission: Emission) -> bool:
    """In place of an answer, an effect of a user's code carries an account of its caller."""
    return isinstance(emission.answer, dict) and "arguments" in emission.answer


def made(emission: Emission | None) -> Made:
    return Made(**emission.answer) if emission and has_a_caller(emission) else Made()


def site_of(record: Emission | Due) -> Site:
    if isinstance(record, Emission) and has_a_caller(record):
        return Site(record.step, record.answer["node"])
    return Site(record.step, record.item.rpartition(" #")[0])


def per_site(records: Iterable[Emission | Due]) -> Counter[Site]:
    """How many calls are due, or were applied."""
    return Counter(site_of(one) for one in records if isinstance(one, Due) or one.applied)


def item_of(site: Site, number: int) -> str:
    return f"{site.node} #{number + 1}"


def questions_put(trial: TrialHistory, run: str) -> Iterator[tuple[Call, Put]]:
    for call in trial.calls:
        if call.run == run and call.state:
            yield from ((call, Put(**put)) for put in call.state.detail.get("put", ()))


def swallowed(trial: TrialHistory, run: str) -> Put | None:
    """A call of `interrupt()` that stopped no request, or whose node never got to ask."""
    calls = list(questions_put(trial, run))
    answered = {put.place for _, put in calls if put.answered}
    parked = [call.state for call in trial.calls if call.state and call.state.questions]
    # LangGraph shows the outer node for a subgraph or a task that it cannot see into.
    asking = {state.detail.get("node", "").partition("/")[0] for state in parked}
    for call, put in calls:
        went_on = call.state is not None and not call.state.questions
        unheard = put.place not in answered and put.node.partition("/")[0] not in asking
        if not put.answered and (went_on or unheard):
            return put
    return None


def unjudged(trial: TrialHistory) -> str:
    """Why the trial cannot show that all is well, or "" if it can."""
    replies = (call.state.detail.get("unjudged") for call in trial.calls if call.state)
    calls = (e.answer.get("unjudged") for e in trial.emissions if has_a_caller(e))
    keys = map(partial(_constant_key, trial), trial.measures.get("suspect_keys", ()))
    return str(next(filter(None, [trial.measures.get("unjudged"), *replies, *calls, *keys]), ""))


def _constant_key(trial: TrialHistory, step: str) -> str:
    keys = [{e.key for e in trial.emissions if (e.run, e.step) == (r, step)} for r in trial.runs]
    if not set.intersection(*keys):
        return ""
    return (
        f"{step} has one key in two runs, and nothing of the input was found in it. To show that "
        "another order has another key, add a second --input, or put {thread_id} in the first."
    )


def calls_per_site(plain_run: TrialHistory, counted: Collection[str] = ()) -> Counter[Site]:
    """The calls that are due. Those of a task that ran again have the same items. The same payment
    is due once, unless the user has `counted` the calls of its effect."""
    due, paid = Counter[Site](), set[tuple[str, str]]()
    for emission in {(site_of(e), e.item): e for e in plain_run.emissions}.values():
        payment = emission.step, made(emission).payment
        due[site_of(emission)] += payment not in paid
        paid |= {payment} if payment[1] and emission.step not in counted else set()
    return due


def as_told(seen: Mapping[Site, int], fires: Mapping[str, int]) -> dict[Site, int]:
    """The calls that are due where the user has said how many: the earliest, and at the last site
    any that are missing."""
    due, left = dict(seen), dict(fires)
    last = {site.step: site for site in seen}
    for site in (site for site in seen if site.step in fires):
        due[site] = left[site.step] if site == last[site.step] else min(seen[site], left[site.step])
        left[site.step] -= due[site]
    return due


def dues_of(run: str, calls: Mapping[Site, int]) -> list[Due]:
    return [
        Due(run=run, step=site.step, item=item_of(site, number))
        for site, count in calls.items()
        for number in range(count)
    ]


def faulty_sites(plain_run: TrialHistory, due: Mapping[Site, int]) -> list[Site]:
    named = named_after_dues(plain_run.emissions, due)
    applied, distinct = per_site(named), per_site({e.effect: e for e in named}.values())
    return [site for site, count in due.items() if not applied[site] == distinct[site] == count]


def named_after_dues(emissions: Iterable[Emission], due: Mapping[Site, int]) -> list[Emission]:
    """Each applied call of a user's code gets the item of the due that it fulfils, or repeats."""
    seen: defaultdict[Site, dict[tuple[str, str], int]] = defaultdict(dict)
    named = []
    for emission in emissions:
        if emission.applied and has_a_caller(emission) and (call := made(emission)).item is None:
            site = site_of(emission)
            number = seen[site].setdefault((emission.item, call.arguments), len(seen[site]))
            item = item_of(site, number % (due.get(site) or 1))
            emission = emission.model_copy(update={"item": item})
        named.append(emission)
    return named


def named_for_good(emissions: Sequence[Emission], dues: Iterable[Due]) -> list[Emission]:
    """As a history of many runs keeps them. The item that the worker gave stays in the answer."""
    due, named = group_by(dues, lambda due: due.run), {}
    for run, own in group_by(filter(has_a_caller, emissions), lambda e: e.run).items():
        for raw, new in zip(own, named_after_dues(own, per_site(due.get(run, ()))), strict=True):
            named[id(raw)] = new.model_copy(update={"answer": {**raw.answer, "item": raw.item}})
    return [named.get(id(emission), emission) for emission in emissions]


def effect_failed(trial: TrialHistory) -> bool:
    return any(fault.name.startswith(("raise_", "receiver_")) for fault in trial.faults)


def error_was_handled(trial: TrialHistory) -> bool:
    return effect_failed(trial) and all(call.status == "ok" for call in trial.calls_as(Role.OWNER))


def new_input(trial: TrialHistory) -> Call | None:
    """The second input of a client's probe, if it was accepted."""
    starts = trial.calls_to("start") if Check.of(trial).probe.startswith(Family.CLIENT) else []
    return next((call for call in starts[1:] if call.status != "refused"), None)


def what_counts(trial: TrialHistory) -> TrialHistory:
    """Without the sites that only the control judges. New input begins a run that rightly makes
    all calls anew, but for the one which had happened and was not stored."""
    trial = _until_a_later_message(trial)
    ignored, again = set(Check.of(trial).excused), new_input(trial)
    if not (ignored or again):
        return trial
    emissions = [e for e in trial.emissions if site_of(e) not in ignored]
    if again and trial.faults:
        step = Point.parse(trial.faults[0].detail["point"]).name
        old = [e for e in emissions if (e.call or 0) < again.id]
        cut = [e for e in old if e.step == step and e.at_ns <= trial.faults[0].at_ns][-1:]
        cut = [] if _came_to_rest(trial, again) else cut
        ignored |= per_site(trial.dues).keys() - set(map(site_of, cut))
        emissions = cut + [e for e in emissions if e not in old and site_of(e) in map(site_of, cut)]
    dues = [due for due in trial.dues if site_of(due) not in ignored]
    return trial.model_copy(update={"emissions": tuple(emissions), "dues": tuple(dues)})


def _until_a_later_message(trial: TrialHistory) -> TrialHistory:
    """A new message rightly repeats what needs no answer."""
    if not (messages := {call.id for call in trial.calls_to(MESSAGE)}):
        return trial
    starts, always = {call.id for call in trial.calls_to("start")}, Check.of(trial).always
    unasked = {site_of(e) for e in trial.emissions if e.call in starts or e.step in always}
    kept = (e for e in trial.emissions if e.call not in messages or site_of(e) not in unasked)
    return trial.model_copy(update={"emissions": tuple(kept)})


def _came_to_rest(trial: TrialHistory, again: Call) -> bool:
    """Whether the step was stored after all, as when a cancel waits for a parallel task, or the
    input for its turn."""
    before = [call for call in trial.calls if call.id < again.id]
    cut = [call for call in before if call.method == "resume"][-1:]
    anew = [call for call in trial.calls_to("resume") if call.id > again.id][:1]
    if cut and anew and cut[0].status == "ok" and cut[0].ended_ns < anew[0].began_ns:
        return True
    answered = {str(call.args.get("question")).partition("#")[0] for call in before}
    return any(
        state.status in ("parked", "finished")
        and answered.isdisjoint(question.partition("#")[0] for question in state.questions)
        for call in before
        if call.role == Role.WITNESS and (state := call.state)
    )
