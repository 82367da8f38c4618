"""Runs a program as a check runs a user's, and collects what it was refused."""

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.lab.lab import Lab, open_passing_lab
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.enclosing import enclose

# Each line of a body is tried, whatever became of the one before.
HEAD = "import os, shutil, signal, socket, sqlite3, subprocess, sys, threading\n"
TRIED = "try: {}\nexcept Exception as error: print(type(error).__name__)\n"


@dataclass
class Ran:
    printed: list[str]
    refused: list[tuple[str, int | None]]  # with the number of the attempt, counted from 1

    @property
    def names(self):
        return [name for name, _ in self.refused]


@dataclass
class Runner:
    lab: Lab
    project: Path

    def __call__(self, *attempts, **options):
        heard, agent = [], self.lab.fleet.local_agent()
        self.lab.fleet.on_refusal = heard.append
        (self.project / "app.py").write_text(HEAD + "".join(map(TRIED.format, attempts)))
        made = enclose(self.lab, agent, Description(target="app.py", **options), self.project)
        command, folder = [sys.executable, "app.py"], made.copy_of(self.project)
        process = agent.spawn("app", command, cwd=folder, enclosure=made)
        process.succeed(60, "failed")
        agent.request("ping")
        assert {c["line"][0] for c in heard if c["line"]} <= {str(self.project / "app.py")}
        refused = [(c["name"], c["line"] and c["line"][1] // 2) for c in heard]
        return Ran(list(process.lines), refused)


@contextlib.contextmanager
def open_lab():
    with open_passing_lab([LocalHost()]) as lab:
        yield lab
