"""The command `doctor`. Each check returns what it found, or raises."""

import shutil
import subprocess
import sys
import tempfile

import typer

from resumebench.orchestrator.run.exit_status import Exit


def doctor() -> None:
    """Say what this machine can run, and how to get what it lacks."""
    from importlib.metadata import version

    from resumebench.analysis.drawing.section import Entry, Table
    from resumebench.orchestrator.cli.printing import print_table
    from resumebench.secrets import redact

    reinstall = "Reinstall resumebench (in a checkout: make setup)."
    checks = [
        ("gate module", _gate, True, reinstall),
        ("LangGraph", lambda: version("langgraph"), True, reinstall),
        ("self-test", _self_test, True, "`resumebench run race` keeps full logs."),
        ("confinement", _confinement, False, "`check` refuses to start without --unconfined."),
        ("uv", _uv, False, "Pinned subjects need it: pip install uv."),
        ("cache folder", _cache, False, "Set RESUMEBENCH_CACHE to a writable folder."),
        ("Postgres", _postgres, False, "Install it (apt install postgresql), or use --dsn."),
        ("MongoDB", _mongod, False, "Put it on the PATH or in RESUMEBENCH_MONGOD, or use --dsn."),
        ("Docker", _docker, False, "Docker hosts need a running engine."),
        ("ssh", lambda: f"paramiko {version('paramiko')}", False, "pip install paramiko."),
        ("Temporal", _temporal, False, "Put its CLI on the PATH or in RESUMEBENCH_TEMPORAL."),
    ]
    rows: list[list[Entry | str]] = []
    broken = False
    for name, check, required, remedy in checks:
        try:
            rows.append([name, Entry("ok", tone="held"), check()])
        except Exception as lack:
            broken |= required
            status = ("failed", "violated") if required else ("missing", "inconclusive")
            why = redact(str(lack)).rstrip(".")
            rows.append([name, Entry(status[0], tone=status[1]), f"{why}. {remedy}"])
    print_table(Table(["check", "status", "detail"], rows))
    raise typer.Exit(Exit.INSTRUMENT_FAILED if broken else Exit.DONE)


def _gate() -> str:
    # In a process of its own, since the orchestrator imports no framework.
    code = "import resumegate._core; print(resumegate.__version__, 'in', *resumegate.__path__)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise ImportError(done.stderr.strip().rpartition("\n")[2])
    return f"resumegate {done.stdout.strip()}"


def _self_test() -> str:
    from resumebench.analysis.outcomes import Outcome
    from resumebench.analysis.rules.table import judge
    from resumebench.hosts.transports.local import LocalHost
    from resumebench.orchestrator.kinds.kind import run_trial
    from resumebench.orchestrator.kinds.race import RaceCell, race
    from resumebench.orchestrator.lab.lab import open_passing_lab

    with open_passing_lab([LocalHost()]) as lab:
        found = judge(run_trial(lab, race, RaceCell.model_validate({"racers": 1})).history)
    if found.outcome != Outcome.ONCE:
        raise RuntimeError(found.evidence)
    return "a real run parked, was approved and paid once"


def _confinement() -> str:
    from resumebench.hosts.transports.local import LocalHost
    from resumebench.orchestrator.lab.lab import open_passing_lab

    with open_passing_lab([LocalHost()]) as lab:
        if lack := lab.fleet.local_agent().request("confinement"):
            raise OSError(lack)
    return "the kernel can confine the code that is checked"


def _uv() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def _cache() -> str:
    from resumebench.hosts.remote.install.provision import cache_folder

    (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return f"{folder}, {shutil.disk_usage(folder).free / 2**30:.0f} GB free"


def _postgres() -> str:
    from resumebench.hosts.backends.postgres_server import find_binaries

    if not (folder := find_binaries()):
        raise FileNotFoundError("no initdb was found")
    return str(folder)


def _mongod() -> str:
    from resumebench.hosts.backends.mongodb_server import MONGOD

    if not (program := MONGOD.find()):
        raise FileNotFoundError("no mongod was found")
    return program


def _docker() -> str:
    from resumebench.hosts.transports.docker_engine import open_engine

    with open_engine("doctor") as engine:
        return f"engine {engine.version()['Version']}"


def _temporal() -> str:
    from resumebench.hosts.backends.temporal import TEMPORAL

    if not (program := TEMPORAL.find()):
        raise FileNotFoundError("not found, and only the Temporal subject needs it")
    return str(program)
