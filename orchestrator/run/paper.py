"""Runs the paper's experiments in turn. One that cannot run here does not stop the rest."""

import contextlib
import dataclasses
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from resumebench import scenarios
from resumebench.analysis.kinds.race.results import RaceSummary
from resumebench.analysis.paper.claims.models import COMPANIONS, CONTRACT, ModelCheck
from resumebench.analysis.paper.claims.races import LENGTHENED, published_window_ms, window_ms
from resumebench.analysis.paper.folder import Index
from resumebench.analysis.run import PUBLISHED, read_published, read_run
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.connection import connect
from resumebench.hosts.fleet import read_hosts
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.plan.scenario import bundled_hosts, load_scenario
from resumebench.orchestrator.run.folder import copy_published
from resumebench.orchestrator.run.runner import Settings, Watcher, record
from resumebench.orchestrator.run.series import Series, Watch
from resumebench.spelling import choose


class Experiment(NamedTuple):
    quick: Sequence[str]  # what --quick changes
    scenario: str = ""  # in scenarios/paper/, if it has not the experiment's name
    settings: Sequence[str] = ()


_ONE_CORE = "race-one-core"
EXPERIMENTS = {
    "race": Experiment(["reps=2"]),
    LENGTHENED: Experiment(["reps=2"], "race"),
    _ONE_CORE: Experiment(["reps=2"], "race", ["racers=2,3,4,8"]),
    "two-racers": Experiment(["reps=2"]),
    "dose-response": Experiment(["reps=2"]),
    "window": Experiment(["reps=1", "node_ms=0,100,250"]),
    "cross-host": Experiment(["reps=2"]),
    "kill": Experiment(["reps=1"]),
    "overhead": Experiment(["reps=2", "runs=10", "concurrency=1,4"]),
    "gate-cost": Experiment(["reps=2", "runs=10", "concurrency=1,4"]),
    "dbos-latency": Experiment(["reps=2", "runs=3"]),
    "conformance": Experiment(["subject=langgraph==1.2.9"]),
    "conformance-postgres": Experiment([]),
    "conformance-variants": Experiment(["subject=langgraph==1.2.9"]),
    "crashes": Experiment(["backend=sqlite"]),
}
# The model checks, each with its command, and the field of the index that keeps its output.
_MODELS = {CONTRACT: ("faults", "model"), COMPANIONS: ("companions", "companions")}
_ACROSS_HOSTS = "cross-host"
_SCENARIOS = Path(scenarios.__file__).resolve().parent
_MODEL_S = 600


@dataclasses.dataclass(frozen=True)
class PaperOptions:
    out: Path
    only: Sequence[str] = ()
    hosts: Path | None = None
    dsn: str | None = dataclasses.field(default=None, repr=False)
    quick: bool = False
    continuing: bool = False


def reproduce(options: PaperOptions, watch: Watch) -> list[str]:
    """Record the experiments in `options.out`. Returns how the instrument failed in mid-run."""
    names = _chosen(options.only)
    read_hosts(options.hosts)  # a wrong file is refused before anything starts
    series = _open(options)

    def experiment(name: str, watcher: Watcher) -> Sequence[str]:
        if name in _MODELS:
            command, field = _MODELS[name]
            series.amend(**{field: _check_model(command, watcher)})
            return ()
        if name == LENGTHENED and "race" in series.index.missing:
            raise InstrumentError("it needs the window that the experiment race measures")
        with _on_one_core() if name == _ONE_CORE else contextlib.nullcontext():
            return _run(name, options, watcher)

    return series.run(names, experiment, watch)


def _chosen(only: Sequence[str]) -> list[str]:
    known = [*EXPERIMENTS, *_MODELS]
    typed = [name for names in only for name in names.split(",")]
    try:
        chosen = {choose("experiment", name, known) for name in typed}
    except ValueError as error:
        raise BadInput(f"--only: {error}") from None
    return [name for name in known if name in chosen or not chosen]


def _open(options: PaperOptions) -> Series[Index]:
    missing = dict.fromkeys([*EXPERIMENTS, *_MODELS], "it was not asked for, or not reached")
    fresh = Index(quick=options.quick, experiments=list(EXPERIMENTS), missing=missing)
    series = Series(options.out, fresh, options.continuing)
    if (quick := series.index.quick) != options.quick:
        raise BadInput(f"{options.out} was begun with{'' if quick else 'out'} --quick.")
    if series.index.experiments != fresh.experiments:
        raise BadInput(
            f"{options.out} was begun by a release with other experiments, so start a new run. "
            "`resumebench report` still opens it."
        )
    if series.is_new:
        tables = (_SCENARIOS / "paper" / PUBLISHED).glob("*.csv")
        copy_published([table.stem for table in tables], options.out)
    return series


def _run(name: str, options: PaperOptions, watcher: Watcher) -> Sequence[str]:
    experiment = EXPERIMENTS[name]
    file = f"paper/{experiment.scenario or name}"
    changes = [*experiment.settings, *(experiment.quick if options.quick else ())]
    if name == LENGTHENED:
        changes.append(f"node_ms={_window_lacks_ms(options.out)}")
    scenario = dataclasses.replace(load_scenario(file, changes), name=name)
    hosts = (options.hosts if name == _ACROSS_HOSTS else None) or bundled_hosts(file)
    dsn = options.dsn if any(cell.backend == "postgres" for cell in scenario.cells) else None
    settings = Settings(options.out / name, read_hosts(hosts), dsn, continuing=True)
    return record(scenario, settings, watcher)[1]


def _window_lacks_ms(out: Path) -> float:
    """By how much this run's window is narrower than the one that the published counts imply."""
    race = summarize(read_run(out / "race"))
    assert isinstance(race, RaceSummary)
    here_ms, there_ms = window_ms(race), published_window_ms(read_published(out))
    if here_ms is None or here_ms >= there_ms:
        raise InstrumentError("the race found no window narrower than the published one")
    return round(there_ms - here_ms, 1)


@contextlib.contextmanager
def _on_one_core() -> Iterator[None]:
    """Whatever this thread starts meanwhile inherits the limit: agent, workers and Postgres."""
    if not hasattr(os, "sched_setaffinity"):
        raise InstrumentError("this system cannot pin a process to a core")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _check_model(command: str, watcher: Watcher) -> ModelCheck:
    crate = _SCENARIOS.parent / "core" / "model" / "Cargo.toml"
    if not (crate.exists() and (cargo := shutil.which("cargo"))):
        raise InstrumentError("the model check needs cargo, and a checkout of resumebench")
    watcher.status("compiling and checking the model")
    with TemporaryDirectory() as logs, connect(LocalHost(), Path(logs)) as agent:
        output = Path(agent.folder(), "model.json")
        check = [cargo, "run", "--quiet", "--manifest-path", str(crate), "--", command, "--json"]
        process = agent.spawn("cargo", ["sh", "-c", 'exec "$@" >"$0"', str(output), *check])
        if process.wait(_MODEL_S) not in (0, 1):  # 1 is a result too: a property broke
            raise process.failure("could not run the model check")
        model = json.loads(output.read_text())
    for result in model["checks"]:
        del result["properties"]  # their traces are long, and the command prints them again
    return ModelCheck.model_validate(model)
