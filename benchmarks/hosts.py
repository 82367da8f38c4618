"""How soon two containers are ready, what a trial through them costs against a local one, and how
soon they are gone once the orchestrator is killed or frozen. Needs Docker, a base image and a local
Postgres. Run it on a quiet machine."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from resumebench.hosts.fleet import Listed
from resumebench.hosts.hosts_file import Container
from resumebench.hosts.transports.docker_engine import OWNER_LABEL, open_engine
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.kind import run_trial
from resumebench.orchestrator.kinds.race import RaceCell, race
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.lab import open_lab

ROUNDS = 100
CELL = RaceCell(backend="postgres", racers=2)
CONTAINERS = [Container("a"), Container("b")]


def trial_s(lab: Lab, rep: int) -> float:
    began_s = time.monotonic()
    result = run_trial(lab, race, CELL, rep=rep)
    assert not result.history.void, result.history.void
    return time.monotonic() - began_s


def ready(hosts: Sequence[Listed], logs: Path, scope: ExitStack) -> tuple[Lab, float]:
    """The lab, and the time from nothing to the end of its first trial."""
    began_s = time.monotonic()
    lab = scope.enter_context(open_lab(hosts, logs, None))
    trial_s(lab, 0)
    return lab, time.monotonic() - began_s


def gone_s(ending: signal.Signals, out: Path) -> float:
    command = [sys.executable, "-m", "resumebench"]
    run = ["run", "cross-host", "--set=gate=none", "--set=reps=999", "--out", str(out)]
    history = out / "history.jsonl"
    with open_engine("the benchmark") as engine:
        process = subprocess.Popen([*command, *run], stderr=subprocess.DEVNULL)
        try:
            while not (history.exists() and history.stat().st_size):
                assert process.poll() is None, "the run ended early"
                time.sleep(0.1)
            process.send_signal(ending)
            began_s = time.monotonic()
            while time.monotonic() - began_s < 30 and any(
                json.loads(container["Labels"][OWNER_LABEL])["pid"] == process.pid
                for container in engine.api.containers(all=True, filters={"label": OWNER_LABEL})
            ):
                time.sleep(0.1)
            return time.monotonic() - began_s
        finally:
            process.kill()
            process.wait()
            subprocess.run([*command, "clean"], stdout=subprocess.DEVNULL, check=True)


def show(what: str, value: float, unit: str, most: float) -> None:
    verdict = "met" if value <= most else "MISSED"
    print(f"{what}: {value:.2f}{unit} (at most {most:g}{unit}: {verdict})", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        logs = Path(folder)
        with ExitStack() as scope:
            ready(CONTAINERS, logs, scope)  # makes the images, if they do not exist
        with ExitStack() as scope:
            contained, ready_s = ready(CONTAINERS, logs, scope)
            local, _ = ready([LocalHost()], logs, scope)
            rounds = [(trial_s(local, n), trial_s(contained, n)) for n in range(1, ROUNDS + 1)]
        here_s, there_s = map(median, zip(*rounds, strict=True))
        show("two containers and Postgres, to the end of the first trial", ready_s, " s", 15)
        print(f"median trial: {here_s * 1e3:.1f} ms local, {there_s * 1e3:.1f} ms in containers")
        show("containers against local", there_s / here_s, "×", 2)
        for ending in (signal.SIGKILL, signal.SIGSTOP):
            show(f"gone after {ending.name}", gone_s(ending, logs / ending.name), " s", 10)


if __name__ == "__main__":
    main()
