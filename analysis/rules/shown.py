"""Rules about the named values that questions show, and the arguments of the same names."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from resumebench.analysis.history import Emission, TrialHistory
from resumebench.analysis.measures import Check
from resumebench.analysis.probes import AS_SHOWN
from resumebench.analysis.rules.rule import Evidence
from resumebench.analysis.rules.run_history import RunHistory
from resumebench.analysis.sites import made

_Fields = Mapping[str, Sequence[str]]  # by name, digests. That of a number begins with "#".


class _Showing(NamedTuple):
    """What the open questions showed, with the changes that their answer made."""

    answer: int  # the call that gave it
    fields: _Fields
    alone: bool  # only one question was open

    def fits(self, sent: _Fields, names: Sequence[str]) -> bool:
        """Lists of one length are taken for columns, of which a single call has to fit one row."""
        columns = [self.fields[name] for name in names]
        if len(set(map(len, columns))) == 1 and all(len(sent[name]) == 1 for name in names):
            return tuple(sent[name][0] for name in names) in zip(*columns, strict=True)
        return all({*sent[name]} <= {*self.fields[name]} for name in names)


def field_changed(run: RunHistory) -> Iterator[Evidence]:
    """Where another effect has the value that was shown, the question was about that one."""
    if run.measures.probe == str(AS_SHOWN):
        for what, emission, explained in unshown(run.trial, run.name):
            if not explained:
                yield Evidence(what, [emission])


def unshown(trial: TrialHistory, run: str) -> Iterator[tuple[str, Emission, bool]]:
    """Each call with values that no question showed, and whether another effect got them right."""
    as_shown, strange = dict[str, set[str]](), list[tuple[str, Emission]]()
    for emission, sent, showings in compared(trial, run):
        wrong = [n for n in sent if {*sent[n]} - {v for s in showings for v in s.fields.get(n, ())}]
        strange += [(name, emission) for name in wrong]
        for name in sent.keys() - wrong:
            as_shown.setdefault(name, set()).add(emission.step)
        pairs = [(s, names) for s in showings if (names := [n for n in sent if n in s.fields])[1:]]
        if pairs and not wrong and not any(s.fits(sent, names) for s, names in pairs):
            listed = " and ".join(f'"{name}"' for name in pairs[0][1])
            yield f"values of {listed} that no question showed together", emission, False
    for name, emission in strange:
        steps = as_shown.get(name, set())
        explained = bool(steps) and emission.step not in steps
        yield f'another "{name}" than was shown and approved', emission, explained


def compared(trial: TrialHistory, run: str) -> Iterator[tuple[Emission, _Fields, list[_Showing]]]:
    """Each call that has arguments named like shown fields: those, and what was shown by then."""
    check, showings = Check.of(trial), list(_showings(trial, run))
    for emission in (e for e in trial.emissions if e.run == run and e.step not in check.always):
        before = [showing for showing in showings if showing.answer <= (emission.call or 0)]
        names = {name for showing in before for name in showing.fields} - {*check.waived}
        if sent := {
            name: values for name, values in made(emission).fields.items() if name in names
        }:
            yield emission, sent, before


def fired_for_the_rejected(run: RunHistory) -> Iterator[Evidence]:
    """Of several like questions, a call has the values of the very one that was told no."""
    walks = (walk for walk in run.measures.walks_of("no") if walk.run == run.name)
    noes = {said.call for walk in walks for said in walk.said if said.no}
    own = {*(run.measures.after_a_no or ())}
    for emission, sent, showings in compared(run.trial, run.name) if noes else ():
        alike = [showing for showing in showings if sent.keys() <= showing.fields.keys()]
        fitting = [showing for showing in alike if showing.fits(sent, list(sent))]
        rejected = all(showing.answer in noes and showing.alone for showing in fitting)
        if fitting and fitting != alike and rejected and emission.step not in own:
            yield Evidence(f"{emission.step} fired without a yes", [emission])


def _showings(trial: TrialHistory, run: str) -> Iterator[_Showing]:
    shown: _Fields = {}
    alone = True
    for call in (call for call in trial.calls if call.run == run and call.state):
        assert call.state
        if call.method == "resume" and shown:
            fields = dict(shown)
            for name, given in call.state.detail.get("edits", {}).items():
                # A text of that name may be the approver's own remark, but an amount is an edit.
                is_an_edit = given[0].startswith("#") and len(given) == len(shown.get(name, ()))
                if name in shown:
                    fields[name] = given if is_an_edit else [*shown[name], *given]
            yield _Showing(call.id, fields, alone)
        if call.method != "inspect" or "fields" in call.state.detail:
            shown, alone = call.state.detail.get("fields", {}), len(call.state.questions) == 1
