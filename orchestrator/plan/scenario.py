"""Reads a scenario: flat TOML whose lists multiply into cells."""

import itertools
import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from resumebench import scenarios
from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.table import KINDS, kind_named
from resumebench.orchestrator.programs.cell import Cell
from resumebench.orchestrator.settings import explain, settings_of
from resumebench.scenarios.gates.table import gate_named
from resumebench.spelling import canonical, choose, unknown
from resumebench.toml_file import read_toml

MOST_CELLS = 10_000
MOST_TRIALS = 1_000_000
_SINGLE_KEYS = ("kind", "reps", "seed")


@dataclass(frozen=True)
class Scenario:
    name: str
    kind: str
    reps: int
    seed: int
    cells: tuple[Cell, ...]

    def values(self) -> dict[str, list[Any]]:
        """Every key with the values that it takes, defaults filled in."""
        rows = [cell.as_keys() for cell in self.cells]
        distinct: dict[str, dict[str, Any]] = {}
        for key, value in (item for row in rows for item in row.items()):
            distinct.setdefault(key, {})[json.dumps(value)] = value
        return {key: list(values.values()) for key, values in distinct.items()}


def bundled() -> dict[str, Path]:
    folder = Path(scenarios.__file__).parent
    paths = sorted(folder.rglob("*.toml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def bundled_hosts(reference: str) -> Path | None:
    """The hosts file that a bundled scenario runs on when none is given."""
    path = _find(reference)
    beside = path.with_suffix(".hosts")
    return beside if path in bundled().values() and beside.exists() else None


def load_scenario(reference: str, settings: Sequence[str] = ()) -> Scenario:
    """`reference` is a path or a bundled name, and `settings` are the --set arguments."""
    return scenario_with(reference, settings_of(settings))


def scenario_with(reference: str, overrides: Mapping[str, Any]) -> Scenario:
    path = _find(reference)
    table = _lower_keys(read_toml(path), str(path))
    for key in table.keys() & {"subject", "target", "gate", "backend", "locustfile"}:
        table[key] = [_beside(path, named) for named in _as_list(table[key])]
    source = path.name if path in bundled().values() else str(path)
    scenario = parse_scenario({**table, **overrides}, path.stem, source, overrides)
    names_one = overrides.keys() & {"subject", "target"}
    return _fitted(scenario, overrides) if names_one and path in bundled().values() else scenario


def parse_scenario(
    table: Mapping[str, Any], name: str, source: str, overridden: Mapping[str, Any] | None = None
) -> Scenario:
    def wrong(key: str, problem: str) -> BadInput:
        return BadInput(f"{source}{', --set' if key in (overridden or ()) else ''}: {problem}")

    def whole_number(key: str, default: int, least: int, most: int) -> int:
        value = table.get(key, default)
        if type(value) is not int or not least <= value <= most:
            raise wrong(key, f'"{key}" must be one whole number from {least:,} to {most:,}.')
        return value

    if not isinstance(table.get("kind"), str):
        typo = next((key for key in table if '"kind"?' in unknown("key", key, ["kind"])), "")
        hint = f' Is "{typo}" meant to be "kind"?' if typo and "kind" not in table else ""
        raise wrong("kind", f'"kind" must be one of: {", ".join(KINDS)}.{hint}')
    try:
        kind_name = choose("kind", table["kind"], KINDS)
    except ValueError as error:
        raise wrong("kind", str(error)) from None
    kind = kind_named(kind_name)
    reps = whole_number("reps", kind.default_reps, 1, MOST_TRIALS)
    seed = whole_number("seed", 0, 0, 2**63 - 1)
    axes = {key: _as_list(value) for key, value in table.items() if key not in _SINGLE_KEYS}
    cell: type[Cell] = kind.cell
    try:
        gates = [name for name in axes.get("gate", ()) if isinstance(name, str)]
        of_gates = {name: dict(gate_named(name).keys) for name in gates}
    except ValueError as error:
        raise wrong("gate", f'key "gate": {error}') from None
    gate_keys = {key for keys in of_gates.values() for key in keys} - set(cell.known_keys())

    def cell_at(point: Sequence[Any]) -> Cell:
        """A key of one gate does not multiply the cells of another."""
        keys = dict(zip(axes, point, strict=True))
        others = gate_keys - of_gates.get(str(keys.get("gate")), {}).keys()
        return cell(**{key: value for key, value in keys.items() if key not in others})

    for key, values in axes.items():
        if key not in [*(known := [*cell.known_keys(), *sorted(gate_keys)]), "described"]:
            raise wrong(key, unknown("key", key, [*_SINGLE_KEYS, *known]))
        if not values:
            raise wrong(key, f'"{key}" is an empty list. Give it a value, or leave it out.')
    size = math.prod(map(len, axes.values()))
    if size > MOST_CELLS:
        raise wrong("", f"the lists multiply to {size:,} cells; the limit is {MOST_CELLS:,}.")
    if size * reps > MOST_TRIALS:
        raise wrong("reps", f'"reps" makes {size * reps:,} trials; the limit is {MOST_TRIALS:,}.')
    try:
        cells = list(map(cell_at, itertools.product(*axes.values())))
    except ValidationError as error:
        raise wrong(*explain(error)) from None
    if len({cell.keeps_description and bool(cell.program.description) for cell in cells}) > 1:
        raise wrong("subject", f"kind {kind_name} takes your own programs or others, and not both.")
    return Scenario(name, kind_name, reps, seed, tuple(dict.fromkeys(cells)))


def _find(reference: str) -> Path:
    path = Path(reference)
    if path.exists() and not path.is_dir():
        return path
    names = bundled()
    if name := canonical(reference, names):
        return names[name]
    if path.suffix or path.is_absolute():
        raise BadInput(f"{reference}: no such scenario file.")
    raise BadInput(unknown("scenario", reference, names))


def _lower_keys(table: Mapping[str, Any], source: str) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            raise BadInput(f'{source}: "{key}" is a table, and a scenario is flat: key = value.')
        if key.lower() in lowered:
            raise BadInput(f'{source}: key "{key.lower()}" is given twice.')
        lowered[key.lower()] = value
    return lowered


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _beside(scenario: Path, subject: Any) -> Any:
    """A user's file is looked for beside the scenario first."""
    named = isinstance(subject, str) and re.fullmatch(r"(.+?\.(?:py|toml|json))([: ].*)?", subject)
    if named and (file := scenario.parent / named[1]).is_file():
        return f"{file}{named[2] or ''}"
    return subject


def _fitted(scenario: Scenario, chosen: Collection[str]) -> Scenario:
    """A bundled scenario is written for LangGraph. A gate, backend or option that the user's
    subject lacks gives way to the usual one. What they have `chosen` stays, and is unsupported."""

    def fit(cell: Cell) -> Cell:
        usual = cell.program.usual(dict(cell))
        return cell.changed({key: value for key, value in usual.items() if key not in chosen})

    return replace(scenario, cells=tuple(dict.fromkeys(map(fit, scenario.cells))))
