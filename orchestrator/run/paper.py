"""Runs the paper's experiments in turn. One that cannot run here does not stop the rest."""

import dataclasses
import json
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

from resumebench import scenarios
from resumebench.analysis.outputs import replace_file
from resumebench.analysis.paper.claims import CONTRACT, ModelCheck
from resumebench.analysis.paper.folder import INDEX, Index, read_index
from resumebench.analysis.run import PUBLISHED
from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.connection import connect
from resumebench.hosts.fleet import read_hosts
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.plan.scenario import bundled_hosts, load_scenario
from resumebench.orchestrator.run.folder import copy_published, writing
from resumebench.orchestrator.run.runner import Settings, Watcher, record
from resumebench.secrets import redact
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


def reproduce(
    options: PaperOptions, watch: Callable[[str], AbstractContextManager[Watcher]]
) -> list[str]:
    """Record the experiments in `options.out`. Returns how the instrument failed in mid-run."""
    names = _chosen(options.only)
    read_hosts(options.hosts)  # a wrong file is refused before anything starts
    index, failures = _open(options), []
    for place, name in enumerate(names, 1):
        index.missing[name], began_s = "it was interrupted", time.monotonic()
        _save(options.out, index)
        try:
            with watch(f"{name} ({place} of {len(names)})") as watcher:
                if name == CONTRACT:
                    index = index.model_copy(update={"model": _check_contract(watcher)})
                elif failed := _run(name, options, watcher):
                    failures += [f"{name}: {failure}" for failure in failed]
                    raise InstrumentError(failed[0])
            del index.missing[name]
        except InstrumentError as error:
            index.missing[name] = redact(error.without_log())
        except BadInput as error:
            index.missing[name] = redact(str(error))
        index.took_s[name] = round(index.took_s.get(name, 0) + time.monotonic() - began_s, 1)
        _save(options.out, index)
    return failures


def _chosen(only: Sequence[str]) -> list[str]:
    known = [*EXPERIMENTS, CONTRACT]
    typed = [name for names in only for name in names.split(",")]
    try:
        chosen = {choose("experiment", name, known) for name in typed}
    except ValueError as error:
        raise BadInput(f"--only: {error}") from None
    return [name for name in known if name in chosen or not chosen]


def _open(options: PaperOptions) -> Index:
    out = options.out
    with writing(out):
        if out.exists() and any(out.iterdir()):
            if not options.continuing:
                raise BadInput(
                    f"{out} already exists, and is never overwritten. "
                    "Choose another --out, or add --continue to complete the run in it."
                )
            if (index := read_index(out)).quick != options.quick:
                raise BadInput(f"{out} was begun with{'' if index.quick else 'out'} --quick.")
            return index
        out.mkdir(parents=True, exist_ok=True)
        tables = (_SCENARIOS / "paper" / PUBLISHED).glob("*.csv")
        copy_published([table.stem for table in tables], out)
    missing = dict.fromkeys([*EXPERIMENTS, CONTRACT], "it was not asked for, or not reached")
    return Index(quick=options.quick, experiments=list(EXPERIMENTS), missing=missing)


def _save(out: Path, index: Index) -> None:
    with writing(out):
        replace_file(out / INDEX, index.model_dump_json(indent=1) + "\n")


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
