"""Sets up a worker's environment and its receiver."""

import contextlib
import json
import os
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from resumebench.scenarios.check.environment.late_imports import LateImports
from resumebench.scenarios.check.environment.look_ups import note_look_ups
from resumebench.scenarios.check.environment.receiving import Receiving
from resumebench.scenarios.check.project import ENCLOSURE, Project
from resumebench.scenarios.check.recorder import Recorder
from resumebench.scenarios.subjects.interface import Probe, Setup

RECEIVER = "{receiver}"
_LOOPBACK = "127.0.0.1"


class Surroundings:
    """Each worker has a receiver of its own, so that a request is known to be that worker's."""

    def __init__(self, entry: str, env: Mapping[str, str]) -> None:
        self.late_imports = LateImports(entry.partition(".")[0])
        self._env = env
        self._scope = contextlib.ExitStack()  # as long as the worker
        self._receiving: Receiving | None = None

    def enter(self) -> None:
        """Before any library is imported, and so before there is a worker. The address that they
        read then is an alias, which leads each worker to its own receiver."""
        reserved = self._scope.enter_context(socket.socket())
        reserved.bind((_LOOPBACK, 0))
        self._alias: tuple[str, int] = reserved.getsockname()
        self._set_env(self._alias[1])
        note_look_ups()

    def filled(self, text: str) -> str:
        """With the alias, since a run's input is stored and then read by other workers."""
        return text.replace(RECEIVER, f"http://{_LOOPBACK}:{self._alias[1]}")

    def open(self, setup: Setup, probe: Probe, project: Project, recorder: Recorder) -> None:
        options = setup.options
        if not options["receiver"]:
            return
        self._receiving = Receiving(options, probe, project, recorder)
        port = self._scope.enter_context(self._receiving.listening(self._alias))
        self._set_env(port)

    @property
    def script(self) -> Sequence[Any]:
        """The model's, if it was asked anything."""
        return self._receiving.script if self._receiving else []

    def seen(self, project: Project) -> dict[str, Any]:
        self.late_imports.tell()
        # The agent lists them. To open its list for writing is to wait until it has done so.
        with Path(ENCLOSURE, "contacts").open("a+") as file:
            file.seek(0)
            contacts = [json.loads(line) for line in dict.fromkeys(file) if line.endswith("\n")]
        for contact in contacts:
            contact["line"] = contact["line"] and project.place(*contact["line"])
            if contact["kind"] == "file":
                contact["name"] = project.shown(contact["name"])
        return {"contacts": contacts, **(self._receiving.seen() if self._receiving else {})}

    def _set_env(self, port: int) -> None:
        for name, value in self._env.items():
            os.environ[name] = value.replace(RECEIVER, f"http://{_LOOPBACK}:{port}")
        # A proxy would have the requests, and could not reach this machine's loopback.
        for name in ("no_proxy", "NO_PROXY"):
            unproxied = os.environ.get(name) or os.environ.get(name.swapcase(), "")
            if _LOOPBACK not in unproxied and unproxied != "*":
                os.environ[name] = f"{unproxied},{_LOOPBACK}".lstrip(",")
