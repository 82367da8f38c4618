"""The kernel's side: a filter that stops a thread at each watched call, until its listener answers.

See seccomp(2) and seccomp_unotify(2). A filter passes to every fork and program, and needs no root.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import platform
import re
import select
import signal
import socket
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from resumebench.hosts.remote.confinement import calls

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_OLDEST_KERNEL = (5, 9)  # the first whose listener can replace a descriptor
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_CONTINUE = _SET_DESCRIPTOR = 1
_NOTICE = struct.Struct("=QIIiIQ6Q")
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_X32 = 0x40000000
# The listener is handed over by a sendmsg that nobody could answer yet. These flags, which mean
# nothing to a Unix socket (MSG_DONTROUTE, MSG_EOR and MSG_CONFIRM), let that one pass.
_HANDING_OVER = 0x4 | 0x80 | 0x800
_TRIAL_S = 10

_Instruction = tuple[int, int, int, int]  # the operation, two jumps and an operand


@dataclass(frozen=True)
class Stopped:
    """A thread that stands at a call."""

    id: int
    thread: int
    call: calls.Call
    args: Sequence[int]

    def integer(self, argument: int) -> int:
        return ctypes.c_int(self.args[argument]).value

    def read(self, address: int, size: int) -> bytes:
        """Its memory, which may end before `size` does."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address & (1 << 56) - 1)  # Arm keeps tags above
        finally:
            os.close(memory)


class Listener:
    """An answer is dropped if its thread has had one, or was killed or interrupted meanwhile."""

    def __init__(self, carrier: socket.socket) -> None:
        """`carrier` is the other end of the socket that `confine` was given."""
        (self.descriptor,) = socket.recv_fds(carrier, 1, 1)[1]
        os.set_inheritable(self.descriptor, False)
        self._poll = select.poll()
        self._poll.register(self.descriptor, select.POLLIN)

    def next(self, timeout_s: float = 0) -> Stopped | None:
        """Raises EOFError once no confined process is left."""
        events = sum(event for _, event in self._poll.poll(timeout_s * 1000))
        if events & select.POLLHUP:
            raise EOFError
        if events & select.POLLIN:  # or the request would block
            with contextlib.suppress(FileNotFoundError, InterruptedError):
                fcntl.ioctl(self.descriptor, _RECEIVE, notice := bytearray(_NOTICE.size))
                identity, thread, _, number, _, _, *args = _NOTICE.unpack(notice)
                return Stopped(identity, thread, calls.BY_NUMBER[number], args)
        return None

    def awaits(self, stopped: Stopped) -> bool:
        return self._tell(_IS_VALID, struct.pack("=Q", stopped.id))

    def let_through(self, stopped: Stopped) -> None:
        self._tell(_SEND, struct.pack("=QqiI", stopped.id, 0, 0, _CONTINUE))

    def answer(self, stopped: Stopped, error: int) -> None:
        """The call is not made. It fails with `error`, or returns 0 if that is 0."""
        self._tell(_SEND, struct.pack("=QqiI", stopped.id, 0, -error, 0))

    def replace(self, stopped: Stopped, theirs: int, ours: int) -> None:
        order = struct.pack("=QIIII", stopped.id, _SET_DESCRIPTOR, ours, theirs, os.O_CLOEXEC)
        self._tell(_ADD_DESCRIPTOR, order)

    def close(self) -> None:
        """From now on every watched call fails."""
        os.close(self.descriptor)

    def _tell(self, request: int, order: bytes) -> bool:
        while True:
            try:
                fcntl.ioctl(self.descriptor, request, order)
            except InterruptedError:
                continue
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ESRCH, errno.EINPROGRESS):
                    raise
                return False
            return True


def confine(carrier: socket.socket) -> None:
    """Confine this process, which has one thread, and send its listener."""
    code = ctypes.create_string_buffer(_filter(), len(_filter()))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    flags = _NEW_LISTENER | _SPEC_ALLOW  # without the second, older kernels slow the processor
    try:
        listener = _system_call(calls.SECCOMP, _SET_MODE_FILTER, flags | _WAIT_KILLABLE, program)
    except OSError:  # before Linux 5.19
        listener = _system_call(calls.SECCOMP, _SET_MODE_FILTER, flags, program)
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
    carrier.sendmsg([b"."], [rights], _HANDING_OVER)
    os.close(listener)


def signal_thread(process: int, thread: int, number: int) -> None:
    _system_call(calls.TGKILL, process, thread, number)


@functools.cache
def lack() -> str:
    """Why this machine cannot confine, or "" if a trial shows that it can."""
    if sys.platform != "linux":
        return f"this is {platform.system()}, and confinement needs Linux"
    if platform.machine() not in _ARCHITECTURES or sys.maxsize < 2**32:
        return f"confinement needs a 64-bit Python on {' or '.join(_ARCHITECTURES)}"
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < _OLDEST_KERNEL:
        return f"this is Linux {platform.release()}, and confinement needs 5.9 or later"
    ours, theirs = socket.socketpair()
    word = ctypes.create_string_buffer(b"seen")
    if (child := os.fork()) == 0:
        try:
            confine(theirs)
            os.mkdir("")  # noqa: PTH102 (any watched call will do)
        finally:
            os._exit(0)
    theirs.close()
    try:
        with contextlib.closing(Listener(ours)) as listener:
            stopped = listener.next(_TRIAL_S)
            if stopped and stopped.read(ctypes.addressof(word), 4) == word.value:
                return ""
    except PermissionError:
        return "a process here may not read its children (is kernel.yama.ptrace_scope above 1?)"
    except (OSError, ValueError, EOFError):
        pass
    finally:
        ours.close()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return "the kernel, or a sandbox around this process, refuses a seccomp filter with a listener"


def _system_call(call: calls.Call, *args: int | bytes) -> int:
    passed = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in (call.number, *args)]
    if (result := ctypes.CDLL(None, use_errno=True).syscall(*passed)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


@functools.cache
def _filter() -> bytes:
    absent = (_RETURN, 0, 0, _NO_SUCH_CALL)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[platform.machine()]), absent]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), absent]
    for call in (*calls.WATCHED, *calls.ABSENT):
        if call.number is not None:
            body = [absent] if call in calls.ABSENT else _when_to_ask(call)
            program += [(_IF_EQUAL, 0, len(body), call.number), *body]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in program)


def _when_to_ask(call: calls.Call) -> list[_Instruction]:
    """The calls that a program makes all the time are let through here, in the kernel."""

    def load(argument: int) -> _Instruction:
        return (_LOAD, 0, 0, 16 + 8 * argument)

    def unless(argument: int, value: int) -> list[_Instruction]:
        return [load(argument), (_IF_EQUAL, 0, 1, value), allow]

    allow, ask = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _ASK)
    if call.open_flags is not None:
        return [load(call.open_flags), (_IF_ANY_BIT, 1, 0, WRITING), allow, ask]
    harmless = {
        "sendto": unless(5, 0),  # it has no address
        "sendmsg": unless(2, _HANDING_OVER),
        "kill": unless(0, 0) + unless(1, 0),  # its own group, or no signal
    }
    return [*harmless.get(call.name, ()), ask]
