"""Runs busy trials side by side on the cores of one machine.

A lane is a process with a lab of its own, which runs one trial at a time. Threads would not do: the
ledger's reply lies inside the approved step, and would wait for the other trials' Python. Nor do
lanes share a store or a server, so no trial waits for another's lock or meets its fault.
"""

import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import wait

from resumebench.errors import HostLost
from resumebench.orchestrator.kinds.kind import TrialResult
from resumebench.orchestrator.plan.cores import widths
from resumebench.orchestrator.plan.slots import Slot
from resumebench.orchestrator.run import lane
from resumebench.orchestrator.run.setting import Setting
from resumebench.secrets import redact

_BOOT = f"from {lane.__name__} import main; main()"
_SILENCE_S = 120
_EXIT_WAIT_S = 30


class Lane:
    def __init__(self, note: Callable[[Setting], None], scope: contextlib.ExitStack) -> None:
        self._note = note
        self._errors = scope.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._pipe, far_end = multiprocessing.Pipe()
        scope.enter_context(self._pipe)
        with far_end:
            # In a session of its own, so that Ctrl-C reaches it only through this process.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._errors,
                stderr=self._errors,
                pass_fds=[far_end.fileno()],
                start_new_session=True,
            )
        self._heard_s = time.monotonic()

    def fileno(self) -> int:
        return self._pipe.fileno()

    def send(self, request: lane.Request) -> None:
        self._heard_s = time.monotonic()
        with contextlib.suppress(OSError):  # waiting for the reply tells of its end
            self._pipe.send(request)

    def receive(self) -> lane.Reply | None:
        """None if it only showed that it is alive."""
        try:
            message = self._pipe.recv()
        except (EOFError, OSError):
            raise self._lost("ended") from None
        self._heard_s = time.monotonic()
        if isinstance(message, Exception):
            raise message
        if isinstance(message, lane.Reply) and message.setting:
            self._note(message.setting)
        return message if isinstance(message, lane.Reply) else None

    def raise_if_silent(self) -> None:
        if time.monotonic() - self._heard_s > _SILENCE_S and not self._pipe.poll():
            raise self._lost(f"has been silent for {_SILENCE_S} s")

    def _lost(self, how: str) -> HostLost:
        self._errors.seek(0)
        said = redact(self._errors.read().decode(errors="replace"))[-2000:].strip()
        told = f"Process {self.process.pid}, which ran trials beside others, {how}."
        return HostLost(f"{told} --serial runs one at a time, in less memory.\n{said}".strip())


def _replies(lanes: Sequence[Lane]) -> Iterator[tuple[Lane, lane.Reply]]:
    """Those that come within a moment."""
    ready = wait([one.fileno() for one in lanes], lane.BEAT_S)
    for one in lanes:
        if one.fileno() not in ready:
            one.raise_if_silent()
        elif reply := one.receive():
            yield one, reply


def _ask_all(requests: Mapping[Lane, lane.Request]) -> None:
    for one, request in requests.items():
        one.send(request)
    waiting = list(requests)
    while waiting:
        for one, _ in list(_replies(waiting)):
            waiting.remove(one)


def _end(lanes: Sequence[Lane]) -> None:
    for one in lanes:
        one.process.terminate()
    deadline_s = time.monotonic() + _EXIT_WAIT_S
    for one in lanes:
        try:
            one.process.wait(max(0, deadline_s - time.monotonic()))
        except subprocess.TimeoutExpired:
            one.process.kill()  # its agent then cleans up
            one.process.wait()


@contextlib.contextmanager
def open_lanes(
    count: int, brief: lane.Brief, note: Callable[[Setting], None]
) -> Iterator[list[Lane]]:
    """All are ready before any has a trial, since starting takes cores too."""
    with contextlib.ExitStack() as scope:
        lanes = list[Lane]()
        try:
            lanes.extend(Lane(note, scope) for _ in range(count))
            logs = (brief.logs / f"lane-{number}" for number in range(1, count + 1))
            _ask_all(
                {one: brief._replace(logs=path) for one, path in zip(lanes, logs, strict=True)}
            )
            yield lanes
            _ask_all(dict.fromkeys(lanes))
        finally:
            _end(lanes)


def in_lanes(
    slots: Sequence[Slot], lanes: Sequence[Lane], cores: int, wanted: Callable[[Slot], bool]
) -> Iterator[tuple[Slot, TrialResult]]:
    """A trial begins when the cores that it needs are free. Each round is sorted by that need, so
    that narrow trials find company, and is otherwise as planned."""
    needs = widths(slots, cores)
    waiting = deque(sorted(slots, key=lambda slot: (slot.rep, needs[slot.index])))
    idle, running = deque(lanes), dict[Lane, Slot]()
    while waiting or running:
        free = cores - sum(needs[slot.index] for slot in running.values())
        if waiting and idle and needs[waiting[0].index] <= free:
            if wanted(slot := waiting.popleft()):
                running[one := idle.popleft()] = slot
                one.send((slot.index, slot.rep))
            continue
        for one, reply in _replies(list(running)):
            assert reply.result
            idle.append(one)
            yield running.pop(one), reply.result
