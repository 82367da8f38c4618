"""The command `list`."""

import itertools


def list_names() -> None:
    """List the bundled scenarios, the kinds with their keys, and the subjects."""
    from resumebench.analysis.drawing.section import Table
    from resumebench.orchestrator.cli.printing import print_table, say
    from resumebench.orchestrator.kinds.table import KINDS, kind_named
    from resumebench.orchestrator.plan.scenario import bundled
    from resumebench.orchestrator.programs.cell import Cell
    from resumebench.orchestrator.programs.frameworks import known_subjects
    from resumebench.scenarios.gates.table import gates_for

    scenarios = []
    for name, path in bundled().items():
        lines = path.read_text(encoding="utf-8").splitlines()
        comment = itertools.takewhile(lambda line: line.startswith("#"), lines)
        scenarios.append([name, " ".join(line.lstrip("# ") for line in comment)])
    print_table(Table(["scenario", "what it shows"], scenarios))
    kinds = []
    for name, (_, about) in KINDS.items():
        own = [k for k in kind_named(name).cell.model_fields if k not in Cell.model_fields]
        kinds.append([name, about, ", ".join(own)])
    print()
    print_table(Table(["kind", "what it does", "keys of its own"], kinds))
    say(f"Every kind takes reps, seed, {', '.join(Cell.known_keys())}.\n")
    subjects = [
        [name, entry.about, ", ".join(entry.backends), ", ".join(gates_for(entry))]
        for name, entry in known_subjects().items()
    ]
    print_table(Table(["subject", "what it is", "backends", "gates"], subjects))
