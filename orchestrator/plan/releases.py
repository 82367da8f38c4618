"""Lists a package's releases. uv does the asking, so they come from the index that installs use."""

import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date

import tomllib
from packaging.version import Version

from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.remote.install.provision import uv_variables
from resumebench.secrets import redact

_ASK_S = 120


@dataclass(frozen=True)
class Release:
    version: str
    day: date | None  # of its first upload, in UTC, if the index says


def releases_between(package: str, oldest: Version, newest: Version) -> list[Release]:
    """Those two, and between them all that are neither yanked nor pre-releases, oldest first."""
    found, last = [_named(package, oldest)], _named(package, newest)
    # uv has no command that lists releases, but it can name the next one.
    while following := _lowest(_between(package, found[-1].version, last.version)):
        found.append(following)
    return [*found, last]


def _between(package: str, older: str, newer: str) -> str:
    """`>` and `<` would pass over post-releases such as 1.0.post1."""
    return f"{package}>={older},!={older},<={newer},!={newer}"


def _named(package: str, version: Version) -> Release:
    if release := _lowest(f"{package}=={version}", prerelease="allow"):
        return release
    raise BadInput(
        f"the package index has no {package} {version} that this Python can install. "
        f"Check the name and the version: `pip index versions {package}` lists the releases."
    )


def _lowest(requirement: str, prerelease: str = "disallow") -> Release | None:
    from uv import find_uv_bin

    command = [find_uv_bin(), "--no-progress", "--color=never", "pip", "compile", "-", "--no-deps"]
    command += ["--resolution=lowest", f"--prerelease={prerelease}", "--format=pylock.toml"]
    try:
        done = subprocess.run(
            [*command, "--python", sys.executable],
            input=requirement,
            capture_output=True,
            text=True,
            cwd="/",
            env=uv_variables(),
            timeout=_ASK_S,
        )
    except subprocess.TimeoutExpired:
        raise InstrumentError(f"the package index gave no answer in {_ASK_S} s.") from None
    if "No solution found" in done.stderr:  # uv's words
        return None
    if done.returncode:
        raise InstrumentError(
            f"could not list releases: {redact(done.stderr.strip())}\n"
            "Check the index that uv's settings or PIP_INDEX_URL name."
        )
    (locked,) = tomllib.loads(done.stdout)["packages"]
    files = [*locked.get("wheels", ()), locked.get("sdist", {})]
    days = (file["upload-time"].astimezone(UTC).date() for file in files if "upload-time" in file)
    return Release(locked["version"], min(days, default=None))
