"""The command `replay`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from resumebench.errors import BadInput, InstrumentError
from resumebench.orchestrator.cli import check, command

if TYPE_CHECKING:
    from resumebench.analysis.history import TrialHistory
    from resumebench.analysis.run import Run
    from resumebench.hosts.fleet import Listed
    from resumebench.orchestrator.programs.options import Options

_MOST_EVENTS = 200


def replay(
    typed: typer.Context,
    folder: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run folder, or the file of a shrunk failure.")
    ],
    trial: Annotated[
        str,
        typer.Argument(
            metavar="TRIAL", help="Of a folder: such as c3r0, or a place in the history from 0."
        ),
    ] = "",
    hosts: command.HostsFile = None,
    dsn: command.Dsn = None,
    python: command.Python = None,
    tries: Annotated[
        int, typer.Option(min=1, max=1000, help="How many times to run a shrunk failure.")
    ] = 1,
    input: check.Input = None,
    answer: check.Answers = None,
    reject: check.Rejects = None,
    effect: check.Effects = None,
    stub: check.Stubs = None,
    returns: check.Returns = None,
    config: check.Config = "",
    context: check.Context = "",
    env: check.Env = None,
    model: check.Model = "",
    unconfined: check.Unconfined = False,
    allow_host: check.AllowHosts = None,
    allow_write: check.AllowWrites = None,
) -> None:
    """Print a recorded trial, run it again, and say whether the outcome is the same.

    A run folder keeps no value that may be secret. Those come from the project again, or from the
    options that were given to `check`.
    """
    from resumebench.analysis.run import read_run
    from resumebench.hosts.fleet import read_hosts
    from resumebench.orchestrator.cli.printing import say
    from resumebench.orchestrator.kinds.kind import run_trial
    from resumebench.orchestrator.kinds.table import kind_named
    from resumebench.orchestrator.lab.lab import open_passing_lab
    from resumebench.orchestrator.plan.scenario import parse_scenario
    from resumebench.orchestrator.run.folder import as_kept, judging

    options = replace(check.options_of(typed), python="", hosts="")
    if folder.is_file() and not trial:
        _replay_case(folder, tries, read_hosts(hosts, python), dsn, options)
        return
    run = read_run(folder)
    manifest, recorded, fleet = run.manifest, _find(run, trial), read_hosts(hosts, python)
    with judging(folder):
        keys = _with_values({"kind": manifest.kind, **manifest.cells[recorded.cell]}, options)
        before = _show("Recorded", manifest.kind, as_kept(recorded, keys))
    (cell,) = parse_scenario(keys, manifest.name, str(folder)).cells
    if (used := len(run.hosts_used())) > 1 and not hosts:
        say(f"The run had {used} hosts. Without --hosts, this replay has one.")
    kind = kind_named(manifest.kind)
    protocol = kind.replay(recorded) or kind.protocol
    with open_passing_lab(fleet, dsn) as lab:
        again = run_trial(lab, protocol, cell, recorded.cell, recorded.rep, manifest.seed)
    if again.failure:
        raise InstrumentError(again.history.void)
    after = _show("Replayed", manifest.kind, as_kept(again.history, keys))
    if before == after:
        say(f"The same outcome: {after}.", "bold")
    else:
        say(f"A different outcome: {before} then, {after} now.", "bold")


def _with_values(keys: Mapping[str, Any], typed: "Options") -> dict[str, Any]:
    """The keys of a recorded cell, with the values that its folder does not keep."""
    from resumebench.analysis.kinds.check.verdict import UNCONFINED
    from resumebench.orchestrator.cli.printing import say
    from resumebench.orchestrator.programs.options import Options
    from resumebench.orchestrator.programs.restoring import restore
    from resumebench.orchestrator.programs.table import described_today, target_of

    if not target_of(keys):
        if typed != Options():
            raise BadInput("The options of `check` are only for a graph or a service of your own.")
        return dict(keys)
    today = described_today(keys, typed)
    if today.unconfined:
        say(f"Warning: {UNCONFINED}", "yellow")
    if "effects" not in keys:  # such a run keeps no description at all
        return {**keys, "described": today}
    found = restore(keys, today, typed)
    if found.missing:
        raise BadInput(
            f"The replay lacks {', '.join(found.missing)}. A run folder keeps no value that may be "
            "secret, and the project does not have these. Add them as they were given to the check."
        )
    if found.differing:
        say(f"Warning: not as in the recorded run: {', '.join(found.differing)}.", "yellow")
    if found.withheld:
        say(
            f"The recorded run had {' and '.join(found.withheld)}, which a replay never takes from "
            "a run folder. If it is refused something that you trust, add that yourself."
        )
    return found.keys


def _replay_case(
    path: Path, tries: int, fleet: "Sequence[Listed]", dsn: str | None, typed: "Options"
) -> None:
    from resumebench.analysis.rules.table import judge
    from resumebench.orchestrator.cli.printing import say
    from resumebench.orchestrator.kinds.chaos.case import check_steps, read_case
    from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
    from resumebench.orchestrator.kinds.chaos.shrinking import attempt
    from resumebench.orchestrator.lab.lab import open_passing_lab
    from resumebench.orchestrator.plan.scenario import parse_scenario
    from resumebench.orchestrator.run.folder import as_kept, judging
    from resumebench.orchestrator.schedules.sentences import sentences

    case = read_case(path)
    with judging(path):
        keys = _with_values(case.scenario, typed)
    cell, *others = parse_scenario(keys, path.stem, str(path)).cells
    if others or not isinstance(cell, ChaosCell):
        raise BadInput(f'{path}: "scenario" must be one cell of a search.')
    check_steps(case, path)
    if lack := cell.unsupported():
        raise BadInput(f"{path}: {lack}.")
    for number, sentence in enumerate(sentences(case.schedule), 1):
        say(f"{number}. {sentence}")
    print()
    alike = 0
    with open_passing_lab(fleet, dsn) as lab:
        for rep in range(tries):
            again = attempt(lab, cell, case.schedule, rep)
            if again.history.unsupported:
                raise BadInput(f"{path} cannot run here: {again.history.unsupported}.")
            if again.failure:
                raise InstrumentError(again.history.void)
            if not rep:
                _show("Replayed", "chaos", as_kept(again.history, keys))
            alike += judge(again.history).outcome == case.outcome
    say(f"The file's outcome, {case.outcome}, came about in {alike} of {tries}.", "bold")


def _find(run: "Run", wanted: str) -> "TrialHistory":
    from resumebench.analysis.attempts import attempts_of

    if not run.history:
        raise BadInput("The run has no trials.")
    if re.fullmatch(r"[0-9]{1,9}", wanted) and int(wanted) < len(run.history):
        return run.history[int(wanted)]
    counted = {a.counted.id: a.counted for _, a in sorted(attempts_of(run).items())}
    if found := counted.get(wanted.lower()):
        return found.read()
    names = list(counted)
    listed = ", ".join(names if len(names) <= 8 else [*names[:4], "...", names[-1]])
    problem = f'unknown trial "{wanted[:40]}".' if wanted else "Name a trial."
    raise BadInput(
        f"{problem} The run has {listed} (cell and repetition), "
        f"or 0 to {len(run.history) - 1} by place in the history."
    )


def _show(heading: str, kind: str, trial: "TrialHistory") -> str:
    """Prints the trial, and returns its outcome."""
    from resumebench.analysis.drawing.section import Table
    from resumebench.analysis.kinds.table import summary_type
    from resumebench.analysis.report.timeline import timeline_of
    from resumebench.orchestrator.cli.printing import print_table, say

    if trial.unsupported:
        say(f"{heading} {trial.id}, unsupported: {trial.unsupported}", "bold")
        return "unsupported"
    reading = summary_type(kind)
    found, timeline = reading.judge(trial), timeline_of(reading.as_shown(trial), _MOST_EVENTS)
    say(f"{heading} {trial.id}, {found.outcome}: {found.evidence}", "bold")
    rows = [
        [f"{e.at_ms:.2f}", f"{e.until_ms:.2f}" if e.until_ms else "", e.lane, e.what, e.result]
        for e in timeline.events
    ]
    print_table(Table(["ms", "until", "who", "what", "result"], rows))
    if timeline.left_out:
        say(f"Events left out: {timeline.left_out:,}.")
    print()
    return found.outcome.value
