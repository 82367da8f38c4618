"""The folders and the environment that a user's code is given."""

import os
import re
import site
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from resumebench.hosts.remote.confinement.kin import MARK

# What finds and sets up an interpreter. None of it is a credential, or an address of a service.
_INHERITED = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|TZ|TERM|USER|LOGNAME|SHELL|PYTHON[A-Z_]*|PYENV_(ROOT|VERSION)"
    r"|VIRTUAL_ENV|CONDA_PREFIX|(DY)?LD_LIBRARY_PATH|JAVA_HOME|NODE_PATH|GEM_(HOME|PATH)"
    r"|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|NODE_EXTRA_CA_CERTS|UV_PROJECT_ENVIRONMENT"
)


def withheld() -> set[str]:
    """The names of this process's variables that a user's code does not get."""
    return {name for name in os.environ if not _INHERITED.fullmatch(name)} - {"HOME", "TMPDIR"}


@dataclass(frozen=True)
class Enclosure:
    folder: str  # a throwaway one, on the host
    project: str  # where the user has it
    hosts: Sequence[str] = ()
    writes: Sequence[str] = ()
    confined: bool = True

    @property
    def copies(self) -> str:
        """Stands for the root of the file system, so a path in it still says whose copy it is."""
        return f"{self.folder}/copy"

    def copy_of(self, path: Path | str) -> str:
        return f"{self.copies}{path}"

    def as_the_users(self, text: str) -> str:
        return text.replace(self.copies + os.sep, os.sep)

    @property
    def stacks(self) -> Path:
        return Path(self.folder, "stacks")

    @property
    def contacts(self) -> Path:
        """What the code has reached for, as lines of JSON."""
        return Path(self.folder, "contacts")

    def prepare(self, given: Mapping[str, str | None]) -> dict[str, str | None]:
        """On the host: make the folders, and return the whole environment."""
        own = {"HOME": f"{self.folder}/home", "TMPDIR": f"{self.folder}/tmp"}
        for folder in own.values():
            Path(folder).mkdir(exist_ok=True)
        self.stacks.touch()
        own |= {"PYTHONUSERBASE": site.getuserbase(), MARK: self.folder}
        own["RESUMEBENCH_PROJECT"] = self.project
        inherited = {name: v for name, v in os.environ.items() if _INHERITED.fullmatch(name)}
        env = {**inherited, **own, **given}
        paths = [str(Path(__file__).with_name("startup")), env.get("PYTHONPATH")]
        return {**env, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
