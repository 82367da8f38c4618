import json
import subprocess
from pathlib import Path

import resumebench
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.load.generators import Generators
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.orchestrator.programs.service.serving import Replicas


def test_the_generators_client_sends_and_reads_what_the_usual_one_does():
    with open_passing_lab([LocalHost()]) as lab:
        (python,) = Generators(lab, lab.fleet.connections, Replicas.packages).pythons.values()
    script, source = Path(__file__).with_name("load_client_twice.py"), resumebench.__path__[0]
    ran = subprocess.run([python, script, Path(source).parent], capture_output=True, timeout=120)
    assert ran.returncode == 0, ran.stderr.decode()
    usual, fast = json.loads(ran.stdout)
    assert fast == usual
    assert [one["run"] for one in fast if len(one["got"]) != 1] == ["redirect"]
    assert sum(one["said"] == ["t"] for one in fast) == 8
    assert ["cookie", "s=1"] in fast[-1]["got"][0][1]
