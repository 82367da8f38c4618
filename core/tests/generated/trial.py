"""Runs one case in forked workers, a new one after each kill, and judges what they left."""

import faulthandler
import gc
import os
import signal
import tempfile
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver

from generated import ledger, oracle, parity
from generated.build import other_graph
from generated.driver import Driver
from generated.worker import Worker

_PATIENCE_S = 120
_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


@dataclass(frozen=True)
class Verdict:
    findings: list
    excused: Counter
    entries: list

    @property
    def struck(self):
        return [entry.kind for entry in self.entries if entry.what == "fault"]


def under_faults(case, dsn=None):
    return _trial(case, lambda folder: Driver(Worker(case, folder, dsn)).play())


def beside_stock(case, dsn=None):
    return _trial(replace(case, faults=()), lambda folder: parity.compare(case, folder, dsn))


@cache
def _warm_up():
    """What LangGraph loads on first use, each worker would otherwise load again."""
    other_graph(InMemorySaver()).invoke({}, {"configurable": {"thread_id": "warm"}})


def _trial(case, job):
    _warm_up()
    with tempfile.TemporaryDirectory(prefix="generated-", dir=_IN_MEMORY) as name:
        path = Path(name, "ledger")
        path.touch()
        for _ in range(len(case.faults) + 1):
            if (status := _in_child(job, path)) != -signal.SIGKILL:
                break
        entries = ledger.read(path)
    findings, excused = oracle.judge(case, entries)
    if status:
        findings.append(oracle.Finding("hung or crashed", f"the worker ended with {status}"))
    return Verdict(findings, excused, entries)


def _in_child(job, path):
    """This process opens no database, since SQLite's locks do not survive a fork."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if pid := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        try:
            gc.freeze()  # A collection would copy every page of the parent.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            faulthandler.register(signal.SIGALRM, file=2, chain=True)
            signal.alarm(_PATIENCE_S)
            job(path.parent)
        except BaseException as error:
            trace = traceback.format_exc()
            ledger.Ledger(path).add("finding", kind="error", detail=repr(error), trace=trace)
        finally:
            os._exit(0)
