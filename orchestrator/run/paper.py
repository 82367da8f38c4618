"""Runs the paper's experiments in turn. One that cannot run here does not stop the rest."""

import dataclasses
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from resumebench import scenarios
from resumebench.analysis.paper.claims import CONTRACT, ModelCheck
from resumebench.analysis.paper.folder import Index
from resumebench.analysis.run import PUBLISHED
from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.connection import connect
from resumebench.hosts.fleet import read_hosts
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.plan.scenario import bundled_hosts, load_scenario
from resumebench.orchestrator.run.folder import copy_published
from resumebench.orchestrator.run.runner import Settings, Watcher, record
from resumebench.orchestrator.run.series import Series, Watch
from resumebench.spelling import choose

# Each is scenarios/paper/NAME.toml, with what --quick changes in it.
EXPERIMENTS: dict[str, Sequence[str]] = {
    "race": ["reps=2"],
    "dose-response": ["reps=2"],
    "window": ["reps=1", "node_ms=0,100,250"],
    "cross-host": ["reps=2"],
    "kill": ["reps=1"],
    "overhead": ["reps=2", "runs=10", "concurrency=1,4"],
    "conformance": ["subject=langgraph==1.2.9"],
    "crashes": ["backend=sqlite"],
}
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
        if name != CONTRACT:
            return _run(name, options, watcher)
        series.amend(model=_check_contract(watcher))
        return ()

    return series.run(names, experiment, watch)


def _chosen(only: Sequence[str]) -> list[str]:
    known = [*EXPERIMENTS, CONTRACT]
    typed = [name for names in only for name in names.split(",")]
    try:
        chosen = {choose("experiment", name, known) for name in typed}
    except ValueError as error:
        raise BadInput(f"--only: {error}") from None
    return [name for name in known if name in chosen or not chosen]


def _open(options: PaperOptions) -> Series[Index]:
    missing = dict.fromkeys([*EXPERIMENTS, CONTRACT], "it was not asked for, or not reached")
    fresh = Index(quick=options.quick, experiments=list(EXPERIMENTS), missing=missing)
    series = Series(options.out, fresh, options.continuing)
    if (quick := series.index.quick) != options.quick:
        raise BadInput(f"{options.out} was begun with{'' if quick else 'out'} --quick.")
    if series.is_new:
        tables = (_SCENARIOS / "paper" / PUBLISHED).glob("*.csv")
        copy_published([table.stem for table in tables], options.out)
    return series


def _run(name: str, options: PaperOptions, watcher: Watcher) -> Sequence[str]:
    scenario = load_scenario(f"paper/{name}", EXPERIMENTS[name] if options.quick else ())
    hosts = (options.hosts if name == _ACROSS_HOSTS else None) or bundled_hosts(f"paper/{name}")
    dsn = options.dsn if any(cell.backend == "postgres" for cell in scenario.cells) else None
    settings = Settings(options.out / name, read_hosts(hosts), dsn, continuing=True)
    return record(scenario, settings, watcher)[1]


def _check_contract(watcher: Watcher) -> ModelCheck:
    crate = _SCENARIOS.parent / "core" / "model" / "Cargo.toml"
    if not (crate.exists() and (cargo := shutil.which("cargo"))):
        raise InstrumentError("the model check needs cargo, and a checkout of resumebench")
    watcher.status("compiling and checking the model")
    with TemporaryDirectory() as logs, connect(LocalHost(), Path(logs)) as agent:
        output = Path(agent.folder(), "faults.json")
        check = [cargo, "run", "--quiet", "--manifest-path", str(crate), "--", "faults", "--json"]
        process = agent.spawn("cargo", ["sh", "-c", 'exec "$@" >"$0"', str(output), *check])
        if process.wait(_MODEL_S) not in (0, 1):  # 1 is a result too: a property broke
            raise process.failure("could not run the model check")
        model = json.loads(output.read_text())
    for result in model["checks"]:
        del result["properties"]  # their traces are long, and the command prints them again
    return ModelCheck.model_validate(model)
