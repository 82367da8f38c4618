"""A template: a process that imports a subject once, and forks a worker for each request.

It forks before the framework's first use, because some frameworks break when forked after it.
Asked for a cold worker, it serves as that worker itself.
"""

import functools
import gc
import importlib
import importlib.metadata
import os
import pkgutil
import platform
import select
import signal
import socket
import sys
import traceback
from types import ModuleType
from typing import NoReturn

from resumebench.hosts.remote import shortage
from resumebench.hosts.remote.faults import faketime
from resumebench.hosts.remote.install import gate_fit
from resumebench.hosts.remote.wire import Channel, Message
from resumebench.hosts.remote.worker import serving


def _load(setup: Message) -> tuple[serving.Opener, ModuleType]:
    """How workers open their module, and the subject's own module, which theirs may wrap."""
    sys.path.extend(setup["paths"])
    modules = [importlib.import_module(setup["module"])]
    if getattr(modules[0], "WRAPS_SUBJECT", False):
        modules.append(importlib.import_module(setup["subject"]))
    if hasattr(modules[-1], "preload"):
        modules[-1].preload(**setup["settings"] if modules[-1].__name__ == setup["subject"] else {})
    return functools.partial(pkgutil.resolve_name(setup["opener"]), modules[0]), modules[-1]


def _versions() -> dict[str, str]:
    # Reversed, so that of two copies the one that imports win.
    found = reversed([each.metadata for each in importlib.metadata.distributions()])
    versions = {name.lower().replace("_", "-"): d["Version"] for d in found if (name := d["Name"])}
    if gate := gate_fit.gate_version():
        versions["resumegate"] = gate
    return {"python": platform.python_version(), **dict(sorted(versions.items()))}


def _become_worker(opener: serving.Opener, channel: int, output: int) -> NoReturn:
    try:
        gc.enable()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        serving.serve(Channel(channel), opener)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _fork_on_request(agent: Channel, opener: serving.Opener, subject: ModuleType) -> None:
    wake_read, wake_write = os.pipe()
    os.set_blocking(wake_write, False)
    signal.set_wakeup_fd(wake_write, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.siginterrupt(signal.SIGCHLD, False)  # or a call that waits for the agent would fail
    workers: set[int] = set()
    while True:
        ready, _, _ = select.select([agent.socket.fileno(), wake_read], [], [])
        if agent.socket.fileno() in ready:
            request, descriptors, _, _ = socket.recv_fds(agent.socket, 1, 2)
            if not request:
                return
            if hasattr(subject, "before_fork"):
                subject.before_fork()
            gc.freeze()  # or each worker's collector would touch, and so copy, every shared page
            if (pid := os.fork()) == 0:
                agent.socket.close()
                _become_worker(opener, *descriptors)
            workers.add(pid)
            agent.send({"event": "forked", "pid": pid})
            for descriptor in descriptors:
                os.close(descriptor)
        if wake_read in ready:
            os.read(wake_read, 4096)
            for pid in list(workers):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    workers.remove(pid)
                    code = os.waitstatus_to_exitcode(status)
                    agent.send({"event": "reaped", "pid": pid, "status": code})


def main() -> None:
    faketime.settle_in()
    agent = Channel(int(sys.argv.pop()))
    setup = next(iter(agent))
    if not setup["cold"]:
        gc.disable()  # imports leave little garbage, and looking for it takes a sixth of their time
    try:
        opener, subject = _load(setup)
    except BaseException as error:
        lack = shortage.behind(error)
        failed = {"event": "ready", "error": serving.describe_error(error)}
        agent.send({"shortage": lack} if lack else failed)
        os._exit(1)
    agent.send({"event": "ready", "versions": {} if setup["cold"] else _versions()})
    try:
        if setup["cold"]:
            serving.serve(agent, opener)
        else:
            _fork_on_request(agent, opener, subject)
    finally:
        os.killpg(0, signal.SIGKILL)
