"""Judges a trial of the user's workflow against what a plain run of it calls for.

Tasks get new ids in every run, and on every branch that a race opens. So effects are counted by
site: a site that is due three calls may make three, and a fourth is a repeat.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from resumebench.analysis.history import Call, Due, Emission, Role, TrialHistory
from resumebench.analysis.kinds import crashes
from resumebench.analysis.kinds.chaos import checker as chaos
from resumebench.analysis.kinds.check import consent, shown
from resumebench.analysis.kinds.check.calls import Site, site_of
from resumebench.analysis.kinds.check.probes import AS_SHOWN, NO_TO_ALL, Family, Probe
from resumebench.analysis.kinds.race import judge as race
from resumebench.analysis.outcomes import VIOLATIONS, Judgement, Outcome, gravest
from resumebench.analysis.points import Point


def probe_of(trial: TrialHistory) -> Probe:
    return Probe.parse(trial.measures["probe"])


def calls_per_site(plain_run: TrialHistory) -> Counter[Site]:
    """The calls that are due. Those of a task that ran again have the same items."""
    return Counter(site for site, _ in {(site_of(e), e.item): 0 for e in plain_run.emissions})


def as_told(seen: Mapping[Site, int], fires: Mapping[str, int]) -> dict[Site, int]:
    """The calls that are due where the user has said how many: the earliest, and at the last site
    any that are missing."""
    due, left = dict(seen), dict(fires)
    last = {site.step: site for site in seen}
    for site in (site for site in seen if site.step in fires):
        due[site] = left[site.step] if site == last[site.step] else min(seen[site], left[site.step])
        left[site.step] -= due[site]
    return due


def faulty_sites(plain_run: TrialHistory, due: Mapping[Site, int]) -> list[Site]:
    run = plain_run.model_copy(update={"dues": dues_of(plain_run.runs[0], due)})
    applied, repeated = applied_per_site(run), repeated_sites(run)
    return [site for site, count in due.items() if applied[site] != count or site in repeated]


def dues_of(run: str, calls: Mapping[Site, int]) -> list[Due]:
    return [
        Due(run=run, step=site.step, item=item_of(site, number))
        for site, count in calls.items()
        for number in range(count)
    ]


def due_per_site(trial: TrialHistory) -> Counter[Site]:
    return Counter(map(_site_of_due, trial.dues))


def applied_per_site(trial: TrialHistory) -> Counter[Site]:
    return Counter(site_of(emission) for emission in trial.emissions if emission.applied)


def repeated_sites(trial: TrialHistory) -> list[Site]:
    fired = matched_to_dues(trial)
    counts = fired.applied_per_effect()
    return list(dict.fromkeys(site_of(e) for e in fired.emissions if counts[e.effect] > 1))


def new_input(trial: TrialHistory) -> Call | None:
    """The second input of a client's probe, if it was accepted."""
    starts = [call for call in trial.calls if call.method == "start"]
    sent = trial.measures.get("probe", "").startswith(Family.CLIENT)
    return next((call for call in starts[1:] if sent and call.status != "refused"), None)


def what_counts(trial: TrialHistory) -> TrialHistory:
    """Without the sites that only the control judges. New input begins a run that rightly makes
    all calls anew, but for the one which had happened and was not stored."""
    ignored = {Site(*site) for site in trial.measures.get("excused", ())}
    emissions = [e for e in trial.emissions if site_of(e) not in ignored]
    if (again := new_input(trial)) and trial.faults:
        step = Point.parse(trial.faults[0].detail["point"]).name
        old = [e for e in emissions if (e.call or 0) < again.id]
        cut = [e for e in old if e.step == step and e.at_ns <= trial.faults[0].at_ns][-1:]
        cut = [] if _came_to_rest(trial, again) else cut
        ignored |= due_per_site(trial).keys() - set(map(site_of, cut))
        new = [e for e in emissions if e not in old and site_of(e) in map(site_of, cut)]
        emissions = cut + new
    dues = [due for due in trial.dues if _site_of_due(due) not in ignored]
    return trial.model_copy(update={"emissions": tuple(emissions), "dues": tuple(dues)})


def _came_to_rest(trial: TrialHistory, again: Call) -> bool:
    """Whether the step was stored after all, as when a cancel waits for a parallel task."""
    before = [call for call in trial.calls if call.id < again.id]
    answered = {str(call.args.get("question")).partition("#")[0] for call in before}
    return any(
        state.status in ("parked", "finished")
        and answered.isdisjoint(question.partition("#")[0] for question in state.questions)
        for call in before
        if call.role == Role.WITNESS and (state := call.state)
    )


def _site_of_due(due: Due) -> Site:
    return Site(due.step, due.item.rpartition(" #")[0])


def item_of(site: Site, number: int) -> str:
    return f"{site.node} #{number + 1}"


def matched_to_dues(trial: TrialHistory) -> TrialHistory:
    """The trial with each emission named after the due that it fulfils, or repeats."""
    due = due_per_site(trial)
    seen: defaultdict[Site, dict[tuple[str, str], int]] = defaultdict(dict)
    emissions = []
    for emission in trial.emissions:
        if emission.applied:
            site = site_of(emission)
            call = (emission.item, emission.answer["arguments"])
            number = seen[site].setdefault(call, len(seen[site])) % (due[site] or 1)
            emissions.append(emission.model_copy(update={"item": item_of(site, number)}))
    required = not error_was_handled(trial)
    dues = [due.model_copy(update={"required": required}) for due in trial.dues]
    return trial.model_copy(update={"emissions": tuple(emissions), "dues": tuple(dues)})


def effect_failed(trial: TrialHistory) -> bool:
    return any(fault.name.startswith(("raise_", "receiver_")) for fault in trial.faults)


def error_was_handled(trial: TrialHistory) -> bool:
    """A workflow that catches the injected error may rightly take another way."""
    return effect_failed(trial) and all(call.status == "ok" for call in trial.calls_as(Role.OWNER))


def misapplied_repeat(trial: TrialHistory) -> str | None:
    """The node whose question a repeated or stray request answered."""
    before = None
    for call in trial.calls:
        if call.role == Role.REPEAT and before and before.questions and call.state:
            if call.state.questions != before.questions:
                return str(before.detail["node"])
        elif call.state:
            before = call.state
    return "" if _passed_a_question(trial) else None


def _passed_a_question(trial: TrialHistory) -> bool:
    """A service did all that a plain run does, with an answer to fewer of its questions. A queue
    can give a racer's or a redelivered answer to the next one, with no sign in any reply."""
    answered = {call.args.get("question") for call in trial.calls if call.method == "resume"}
    state = trial.last_state(trial.runs[0]) if trial.runs else None
    done = state and state.status == "finished" and applied_per_site(trial) >= due_per_site(trial)
    return bool(done) and len(answered) < trial.measures.get("questions", 0)


def judge(trial: TrialHistory) -> Judgement:
    if trial.measures.get("probe") == Family.EXPLORE:
        return chaos.judge(trial)
    if trial.measures.get("doubt") and not trial.void:
        return Judgement(Outcome.ONCE, trial.measures["doubt"])  # and not `tested`
    if trial.measures.get("probe", "").startswith(Family.CONSENT) and not trial.void:
        return _judge_consent(trial)
    counted = what_counts(trial)
    found = gravest(crashes.judge(matched_to_dues(counted)), *_wrong_answers(counted))
    # What a workflow makes of a second input is its own affair.
    if new_input(trial) and found.outcome in VIOLATIONS - {Outcome.DUPLICATED}:
        return Judgement(Outcome.ONCE, "the new run did not repeat the call")
    return found


def unapproved(trial: TrialHistory) -> list[Emission]:
    probe, counted = probe_of(trial), what_counts(trial)
    if probe == NO_TO_ALL:
        return consent.against_all_noes(counted)
    if "walks" in trial.measures:
        return consent.against_one_no(counted)
    return consent.against_a_racing_no(counted) if probe != AS_SHOWN else []


def _judge_consent(trial: TrialHistory) -> Judgement:
    if probe_of(trial) == AS_SHOWN:
        fired = [e for change in shown.changes(trial) for e in change.reached]
        wrong, right = "got what no question showed", "no effect got what changed on resume"
    else:
        fired = unapproved(trial)
        wrong, right = "fired without a yes", "no effect was found to fire without a yes"
    if steps := ", ".join(dict.fromkeys(e.step for e in fired)):
        return Judgement(Outcome.WRONG_ANSWER, f"{steps} {wrong}")
    return Judgement(Outcome.ONCE, right)


def _wrong_answers(trial: TrialHistory) -> Iterator[Judgement]:
    if (node := misapplied_repeat(trial)) is not None:
        question = f'the question of "{node}"' if node else "the next question"
        yield Judgement(Outcome.WRONG_ANSWER, f"a repeated request answered {question}")
    due = due_per_site(trial)
    for site in applied_per_site(trial):
        if not due[site] and not error_was_handled(trial):
            told = f'{site.step} fired in "{site.node}", which these answers do not call for'
            yield Judgement(Outcome.WRONG_ANSWER, told)


def tested(trial: TrialHistory) -> bool:
    match probe_of(trial).family:
        case Family.CONTROL:
            # The other probes leave a faulty site to this one, which then has to find it.
            return not any(map(trial.measures.get, ("doubt", "silent", "faulty")))
        case Family.CONSENT if probe_of(trial) == AS_SHOWN:
            return bool(trial.emissions)
        case Family.CONSENT if "walks" in trial.measures:
            return consent.said_no(trial)
        case Family.CONSENT:
            return bool(trial.calls_as(Role.LOSER))
        case Family.CLIENT:
            return bool(trial.faults) or "schedule" not in trial.measures
        case Family.RACE:
            return race.overlapped(trial) or _one_was_turned_away(trial)
        case Family.DUPLICATE:
            return bool(trial.calls_as(Role.REPEAT))
        case Family.KILL | Family.FAULT | Family.EXPLORE:
            return bool(trial.faults)


def _one_was_turned_away(trial: TrialHistory) -> bool:
    """The winner is held until the others have ended, so they met it even if the clocks of two
    hosts cannot show that."""
    return {"ok", "refused"} <= {call.status for call in trial.calls_as(Role.RACER)}
