"""The user's project as a worker finds it: its modules, what they import, and its tracebacks."""

import ast
import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import resumebench

# The folder that the agent has given this code. The project's copy lies at its own path below it.
ENCLOSURE = os.environ.get("RESUMEBENCH_ENCLOSURE", "")
_COPIES = f"{ENCLOSURE}/copy"
_OURS = Path(resumebench.__file__).parents[1]
_not_the_users = [f"{_OURS}{os.sep}", f"{sysconfig.get_path('stdlib')}{os.sep}", "<"]
if _gate := importlib.util.find_spec("resumegate"):  # it may be a checkout, or have been sent
    _not_the_users += [f"{folder}{os.sep}" for folder in _gate.submodule_search_locations or ()]
_MOST_FILES = 2000


class WorkflowError(Exception):
    """The user's code or what they said of it is at fault. The message is for them."""

    reply_status = "failed"


@dataclass(frozen=True)
class Project:
    folder: str  # the working directory, from which files are named
    paths: Sequence[str]  # where its modules are found
    entry: str  # the file or module that has the workflow
    nonce: str  # keeps thread ids apart from those of earlier checks
    salt: str  # of the digests of words

    def enter(self) -> None:
        os.chdir(self.folder)
        sys.path[1:1] = self.paths
        sys.argv[:] = [self.entry]
        sys.dont_write_bytecode = True

    def file_of(self, module: str) -> Path | None:
        """Finds a module's source without running it or its packages."""
        if module.endswith(".py"):
            return path if (path := self._located(module)).is_file() else None
        head, *rest = module.split(".")
        spec = importlib.machinery.PathFinder.find_spec(head, list(self.paths))
        if not (spec and spec.origin):
            with contextlib.suppress(ImportError, ValueError):
                spec = importlib.util.find_spec(head) or spec
        for name in rest:
            places = list(spec.submodule_search_locations or ()) if spec else []
            spec = importlib.machinery.PathFinder.find_spec(name, places)
        origin = spec.origin if spec else None
        return Path(origin).resolve() if origin and origin.endswith(".py") else None

    def load(self, module: str) -> ModuleType:
        """A file is imported under the name that the project's other modules know it by."""
        if not module.endswith(".py"):
            return importlib.import_module(module)
        path = self._located(module)
        for root in (Path(entry).resolve() for entry in self.paths):
            if path.is_relative_to(root):
                name = ".".join(path.relative_to(root).with_suffix("").parts)
                name = name.removesuffix(".__init__")
                known = getattr(sys.modules.get(name), "__file__", None)
                taken = name in sys.modules and (not known or Path(known).resolve() != path)
                if not taken and self.file_of(name) == path:
                    return importlib.import_module(name)
        name = f"checked_{path.stem}"
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]

    def libraries(self) -> list[str]:
        """What the workflow's own files import from elsewhere, read from their source."""
        files = [file for file in [self.file_of(self.entry)] if file]
        found: dict[str, None] = {}
        for file in files:
            for name, own in self._imports(file):
                if own is None:
                    found[name] = None
                elif own not in files and len(files) < _MOST_FILES:
                    files.append(own)
        return list(found)

    def _imports(self, file: Path) -> Iterator[tuple[str, Path | None]]:
        try:
            tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            return  # importing it says why
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = [node.module] if node.module else []
                names = [*base, *(".".join([*base, alias.name]) for alias in node.names)]
                if node.level:
                    yield from _relative(file, node.level, names)
                    continue
            else:
                continue
            for name in names:
                head = name.partition(".")[0]
                sources = [source for part in (head, name) if (source := self.file_of(part))]
                installed_too = head == self.entry.partition(".")[0]
                own = [source for source in sources if installed_too or is_users(str(source))]
                yield from ((name, source) for source in own)
                if sources and not own:
                    yield name, None

    def place(self, file: str, line: int | None) -> str:
        return f"{self.shown(file)}:{line}"

    def shown(self, file: str) -> str:
        """As the user would name it."""
        path, folder = Path(as_the_users(file)), as_the_users(self.folder)
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    def _located(self, file: str) -> Path:
        """In the copy, even if it is named by its real path."""
        path = Path(self.folder, file).resolve()
        return copy.resolve() if ENCLOSURE and (copy := Path(f"{_COPIES}{path}")).exists() else path


def as_the_users(text: str) -> str:
    """With each path in the project's copy changed to that of the real file."""
    return text.replace(_COPIES + os.sep, os.sep) if ENCLOSURE else text


def original(file: Path | str) -> Path:
    """The same for a file of the project and for its copy, since code may import either."""
    return Path(as_the_users(str(Path(file).resolve())))


def _relative(file: Path, level: int, names: Iterable[str]) -> Iterator[tuple[str, Path]]:
    for name in names:
        stem = Path(file.parent, *[".."] * (level - 1), *name.split("."))
        for path in (Path(f"{stem}.py"), stem / "__init__.py"):
            if path.is_file():
                yield name, path.resolve()


def preload_libraries(project: Project) -> None:
    """Libraries are imported once, before the fork. The user's own modules are imported in each
    worker, so that the threads and connections that they make at import are its own."""
    for name in project.libraries():
        with contextlib.suppress(BaseException):
            if not name.startswith("resumebench.") and "__main__" not in name:
                importlib.import_module(name)


def count_as_libraries(folders: Iterable[str]) -> None:
    _not_the_users.extend(f"{folder}{os.sep}" for folder in folders)


def is_users(file: str) -> bool:
    installed = "site-packages" in file or "dist-packages" in file
    return not installed and not file.startswith(tuple(_not_the_users))


def users_line() -> tuple[str, int] | None:
    """The file and line at which the user's own code stands, on this thread."""
    places = ((f.f_code.co_filename, line) for f, line in traceback.walk_stack(sys._getframe()))
    return next((place for place in places if is_users(place[0])), None)


def users_traceback(error: BaseException) -> str:
    """Python's account of an error, with only the frames of the user's own code."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    heading = ["Traceback (most recent call last):\n"] if frames else []
    what = "".join(traceback.format_exception_only(error))[:1500]
    return as_the_users("".join([*heading, *traceback.format_list(frames[-8:]), what]).rstrip())


@contextlib.contextmanager
def blamed(doing: str) -> Iterator[None]:
    try:
        yield
    except WorkflowError:
        raise
    except BaseException as error:
        hint = ""
        if isinstance(error, ModuleNotFoundError):
            hint = f"\nIt ran in {sys.executable}. --python names your project's interpreter."
        raise WorkflowError(f"{doing} failed.\n{users_traceback(error)}{hint}") from None
