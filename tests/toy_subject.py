"""A subject with a known answer, which tests the instrument and nothing else.

The `toy` fixture writes a copy with another FLAW. Runs are JSON files beside the store's path.
"""

import contextlib
import fcntl
import json
import os
import resource
import sys
import time
from pathlib import Path

from resumebench.scenarios.subjects.interface import STEPS_BEFORE_QUESTION, Refusal, State

FLAW = "none"


class Toy:
    def __init__(self, setup, probe):
        self.folder = Path(f"{setup.address}.runs")
        self.folder.mkdir(exist_ok=True)
        self.steps = STEPS_BEFORE_QUESTION[setup.options["workflow"]]
        self.probe = probe
        self.memory = {}

    def start(self, run):
        for step in self.steps:
            self.probe.emit(run, step)
        return self._save(run, status="parked", questions=["q"], done=self.steps)

    def resume(self, run, question, answer):
        self._misbehave()
        with self._locked(run):
            if FLAW == "refuses" or self.inspect(run).status != "parked":
                raise Refusal("not parked")
            if FLAW == "overrules":  # it accepts only the no, and pays on the yes that it refused
                if answer:
                    raise Refusal("not now")
                answer = True
            self.probe.work(run)
            if FLAW != "skips":
                self.probe.emit(run, "pay", "other" if FLAW == "swaps" else answer)
            if FLAW == "strays":
                self.probe.emit("another run", "pay", answer)
            stored = not answer if FLAW == "misremembers" else answer
            status = "in_doubt" if FLAW == "holds" else "finished"
            return self._save(run, status=status, answers={"pay": stored})

    def recover(self, run):
        return self.inspect(run)

    def release(self, run, fired):
        return self._save(run, status="finished", answers=self.inspect(run).answers)

    def inspect(self, run):
        if FLAW == "blind" or (FLAW == "garbles" and (self.folder / f"{run}.lock").exists()):
            raise OSError("cannot read")
        if FLAW == "forgets":
            return self.memory.get(run, State("unknown"))
        path = self.folder / run
        return State(**json.loads(path.read_text())) if path.exists() else State("unknown")

    def _save(self, run, **state):
        self.memory[run] = State(**state)
        draft = self.folder / f"{run}.{os.getpid()}.{time.monotonic_ns()}"
        draft.write_text(json.dumps(state))
        draft.replace(self.folder / run)
        return State(**state)

    @contextlib.contextmanager
    def _locked(self, run):
        with (self.folder / f"{run}.lock").open("w") as lock:
            if FLAW != "unguarded":
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _misbehave(self):
        if FLAW == "fills_quietly":  # as a framework that writes in the background would
            with contextlib.suppress(OSError), (self.folder / "filler").open("wb", 0) as filler:
                while filler.write(bytes(1 << 16)):
                    pass
            raise Refusal("not now")
        if FLAW == "lacks_memory":
            resource.setrlimit(resource.RLIMIT_AS, (1 << 32, 1 << 32))
            try:
                bytearray(1 << 33)
            except MemoryError as error:
                raise RuntimeError("the step failed") from error
        if FLAW == "lacks_descriptors":
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        if FLAW == "dies":
            print("the toy's last words", file=sys.stderr)
            os._exit(7)
        if FLAW == "hangs":
            time.sleep(3600)
        if FLAW == "babbles":
            print('{"event": "exit", "from": "worker 1", "status": 0}')
            os.write(1, b"\xff\xfe not a line " * 50_000)
            assert sys.stdin.read() == ""


def open(setup, probe):
    return Toy(setup, probe)
