"""What the receiver, the nodes and the clients saw, in a file that outlives a killed worker.

A `site` is one step on one occasion: `r2+g1[0]/x7` is step x7 in the second run, in the second
turn of graph g1's loop, in the first `Send`. The part before the slash is called `where`.
"""

import json
import os
import re
import threading
from types import SimpleNamespace


class Ledger:
    def __init__(self, path):
        self.lock = threading.RLock()
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.entries = read(path)

    def add(self, what, **details):
        with self.lock:
            os.write(self._file, json.dumps({"what": what, **details}).encode() + b"\n")
            self.entries.append(SimpleNamespace(what=what, **details))

    def of(self, *whats):
        return [entry for entry in self.entries if entry.what in whats]


def read(path):
    return [SimpleNamespace(**json.loads(line)) for line in path.read_text().splitlines()]


def where_of(site):
    return site.split("/")[0]


def step_of(site):
    return site.split("/")[1]


def run_of(site):
    return int(re.match(r"r(\d+)", site)[1])


def items_of(site):
    return "".join(re.findall(r"\[\d+\]", site))
