"""Makes the cached environment of every bundled subject, so that no test has to wait for one."""

import dataclasses
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.connection import connect
from resumebench.hosts.environments import Environment, NoFittingPython, interpreter
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.programs.table import program_named
from resumebench.scenarios.gates.table import GATES, RIVALS, gates_for
from resumebench.scenarios.subjects.catalog import SUBJECTS

_AT_ONCE = 3


def main() -> None:
    wanted = {
        dataclasses.replace(program_named(name).environment, overlay=laid): name
        for name, entry in SUBJECTS.items()
        for laid in [*(GATES[gate].packages for gate in gates_for(entry)), *entry.drivers.values()]
    }
    langgraph = program_named("langgraph").environment
    wanted |= {dataclasses.replace(langgraph, overlay=gate.packages): gate.name for gate in RIVALS}
    with tempfile.TemporaryDirectory() as logs, connect(LocalHost(), Path(logs)) as connection:

        def make(environment: Environment) -> None:
            try:
                interpreter(connection, environment)
            except (BadInput, InstrumentError, NoFittingPython) as error:
                # The subject's own tests will fail, and the others can still run.
                print(f"{wanted[environment]}: {error}")

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(make, wanted))


if __name__ == "__main__":
    main()
