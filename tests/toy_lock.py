"""A subject that claims a run before it pays, to give the exhaustive search known answers.

With the flaw "gap" it looks for a claim and then makes one. With "blocking" it does the same, but
inside a lock that the other racer has to wait for. With "none" the claim is one atomic step.
"""

import contextlib
import fcntl
from pathlib import Path

from resumebench.scenarios.subjects.interface import Refusal, State

FLAW = "none"


class Claiming:
    def __init__(self, setup, probe):
        self.folder, self.probe = Path(f"{setup.address}.runs"), probe
        self.folder.mkdir(exist_ok=True)

    def start(self, run):
        self.probe.emit(run, "s1")
        (self.folder / run).touch()
        return self.inspect(run)

    def resume(self, run, question, answer):
        claim = self.folder / f"{run}.claim"
        with self._locked(run):
            if FLAW != "none" and claim.exists():
                raise Refusal("claimed")
            self.probe.point(run, "claiming")
            try:
                claim.touch(exist_ok=FLAW != "none")
            except FileExistsError:
                raise Refusal("claimed") from None
        return self.release(run, [])

    def release(self, run, fired):
        if "pay" not in fired:
            self.probe.emit(run, "pay", True)
        (self.folder / f"{run}.done").touch()
        return self.inspect(run)

    def inspect(self, run):
        for suffix, status in ((".done", "finished"), (".claim", "in_doubt"), ("", "parked")):
            if (self.folder / f"{run}{suffix}").exists():
                return State(status, ["q"] * (status == "parked"))
        return State("unknown")

    recover = inspect

    @contextlib.contextmanager
    def _locked(self, run):
        with (self.folder / run).open() as lock:
            if FLAW == "blocking":
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def open(setup, probe):
    return Claiming(setup, probe)
