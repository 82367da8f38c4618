"""The files of the user's on which results depend. They are found without running any."""

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.placing import file_of, root_of
from resumebench.orchestrator.programs.project_copy import contents

# No data, since a service may write that. No TOML, since a scenario may lie beside a service.
_CODE = ".py .js .mjs .cjs .ts .go .rs .java .kt .rb .php .cs .ex .sh .sql .yml .yaml"
_MOST_LOOKED_AT = 20_000


def with_imports(files: Iterable[Path], roots: Sequence[Path]) -> list[Path]:
    """These files, and the modules below `roots` that they import, directly or not."""
    found = list(dict.fromkeys(file.resolve() for file in files))
    seen = set(found)
    for file in found:
        new = {module.resolve() for module in _imported_by(file, roots)} - seen
        seen |= new
        found += sorted(new)
    return found


def files_of_project(described: Description) -> list[Path]:
    """A Python workflow's modules, and the file that keeps its input, answers and effects."""
    root, file = root_of(described), file_of(described)
    above = [folder for folder in file.parents if folder.is_relative_to(root)] if file else []
    roots = list(dict.fromkeys([root, root / "src", Path.cwd(), *above]))
    named = [*described.factories.values(), *([] if file else [described.target])]
    modules = (found for name in named for found in _modules_named(name.partition(":")[0], roots))
    kept = filter(Path.is_file, {root / "pyproject.toml", Path("pyproject.toml").resolve()})
    return [*with_imports([*filter(None, [file]), *modules], roots), *kept]


def _modules_named(name: str, roots: Iterable[Path]) -> Iterator[Path]:
    """The files that importing it runs, which include those of the packages above it."""
    parts = name.split(".")
    for root, depth in itertools.product(roots, range(1, len(parts) + 1)):
        stem = root.joinpath(*parts[:depth])
        yield from filter(Path.is_file, (Path(f"{stem}.py"), stem / "__init__.py"))


def code_in(folder: Path) -> list[Path]:
    """For a program in any language, whose imports cannot be followed."""
    suffixes, paths = _CODE.split(), itertools.islice(contents(folder), _MOST_LOOKED_AT)
    return [p for p in paths if (p.suffix in suffixes or p.name == "Dockerfile") and p.is_file()]


def _imported_by(file: Path, roots: Sequence[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return  # loading it says why
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _modules_named(alias.name, roots)
        elif isinstance(node, ast.ImportFrom):
            places = file.parents[node.level - 1 : node.level] if node.level else roots
            for alias in node.names:
                yield from _modules_named(".".join(filter(None, [node.module, alias.name])), places)
            if node.level:
                yield from filter(Path.is_file, (place / "__init__.py" for place in places))
