"""Makes a cached environment. Runs as a process of its own, in the interpreter that it is for.

    provision make FORM UV REQUIREMENT...                   with uv, on this machine
    provision find FORM REQUIREMENT...                      the folder, or what to pack for
    provision pack FORM UV PYTHON PLATFORM REQUIREMENT...   an archive for another machine
    provision unpack FORM ARCHIVE REQUIREMENT...            from such an archive, without uv

FORM is `venv`, or `overlay` for a folder of packages to put beside another environment. The last
line printed is the result, in JSON. A folder is built under another name and then renamed, so the
cache never holds half of one.
"""

import fcntl
import hashlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

NEWEST = "==latest"
AS_OF = "@"  # before a date, among requirements: what is not pinned is resolved as on that day
# uv's names for pip's settings, since users set them for pip.
_FROM_PIP = {
    "UV_INDEX_URL": "PIP_INDEX_URL",
    "UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL",
    "SSL_CERT_FILE": "PIP_CERT",
}
_GLIBC_MINORS = (17, 28, *range(31, 41))  # those that uv has a name for


def cache_folder() -> Path:
    if chosen := os.environ.get("RESUMEBENCH_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "resumebench"


def _folder(shelf: str, traits: list[str], requirements: Sequence[str]) -> Path:
    if any(requirement.endswith(NEWEST) for requirement in requirements):
        traits = [*traits, time.strftime("%Y-%m-%d")]  # "latest" is looked up again each day
    digest = hashlib.sha256("\n".join([*traits, *sorted(requirements)]).encode()).hexdigest()
    name = f"{re.sub(r'[^A-Za-z0-9.]+', '-', requirements[0])[:48]}-{digest[:12]}"
    return cache_folder() / shelf / name


def _environment(form: str, requirements: Sequence[str]) -> Path:
    traits = [form, os.path.realpath(sys.executable), platform.python_version()]
    return _folder("environments", traits, requirements)


def _once(folder: Path, build: Callable[[Path], None]) -> str:
    if folder.exists():
        return str(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_name(f".{folder.name}.draft")
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            try:
                build(draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return str(folder)


def uv_variables() -> dict[str, str]:
    settings = {ours: os.environ[pips] for ours, pips in _FROM_PIP.items() if os.environ.get(pips)}
    if "UV_DEFAULT_INDEX" in os.environ:
        settings.pop("UV_INDEX_URL", None)
    return {**settings, **os.environ}


def _run_uv(uv: str, *arguments: str | Path) -> None:
    command = [uv, "--no-progress", "--color=never", *arguments]
    subprocess.run(command, check=True, cwd="/", env=uv_variables())


def _install(uv: str, requirements: Sequence[str], *options: str | Path) -> None:
    wanted = [text.removesuffix(NEWEST) for text in requirements if not text.startswith(AS_OF)]
    if days := [text.removeprefix(AS_OF) for text in requirements if text.startswith(AS_OF)]:
        # uv would read a bare date in this machine's time zone.
        options += (f"--exclude-newer={days[0]}T23:59:59.999Z",)
        pinned = (re.split(r"[^\w.-]", text)[0] for text in wanted if "==" in text)
        options += tuple(f"--exclude-newer-package={n}=2999-01-01T00:00:00Z" for n in pinned)
    _run_uv(uv, "pip", "install", *options, "--", *wanted)


def make(form: str, uv: str, *requirements: str) -> str:
    def build(draft: Path) -> None:
        where: list[str | Path] = ["--python", sys.executable, "--target", draft]
        if form == "venv":
            _run_uv(uv, "venv", "--relocatable", "--python", sys.executable, draft)
            where = ["--python", draft / "bin" / "python"]
        # With UV_COMPILE_BYTECODE=0, Python compiles only what is imported, when it first is.
        eager = form == "overlay" or os.environ.get("UV_COMPILE_BYTECODE") != "0"
        _install(uv, requirements, *["--compile-bytecode"] * eager, *where)

    return _once(_environment(form, requirements), build)


def _platform() -> str:
    """This machine, as uv's --python-platform names it."""
    machine = platform.machine().replace("arm64", "aarch64")
    if sys.platform == "darwin":
        return f"{machine}-apple-darwin"
    library, version = platform.libc_ver()
    if library != "glibc":
        return f"{machine}-unknown-linux-musl"
    minor = max((m for m in _GLIBC_MINORS if m <= int(version.split(".")[1])), default=17)
    return f"{machine}-manylinux_2_{minor}"


def find(form: str, *requirements: str) -> str | list[str]:
    folder = _environment(form, requirements)
    python = ".".join(map(str, sys.version_info[:3]))
    return str(folder) if folder.exists() else [python, _platform()]


def pack(form: str, uv: str, python: str, machine: str, *requirements: str) -> str:
    def build(draft: Path) -> None:
        packages = draft / "packages"
        target = [f"--python-version={python}", f"--python-platform={machine}", "--link-mode=copy"]
        _install(uv, requirements, *target, "--python", sys.executable, "--target", packages)
        with tarfile.open(draft / "packages.tar.gz", "w:gz", compresslevel=1) as archive:
            archive.add(packages, ".")
        shutil.rmtree(packages)

    folder = _once(_folder("archives", [form, python, machine], requirements), build)
    return f"{folder}/packages.tar.gz"


def unpack(form: str, archive: str, *requirements: str) -> str:
    def build(draft: Path) -> None:
        packages = draft
        if form == "venv":
            import venv

            venv.create(draft, symlinks=True)  # without pip, so without ensurepip
            packages = next(draft.glob("lib/*/site-packages"))
        with tarfile.open(archive) as tar:
            for member in tar:
                member.uid, member.gid = os.getuid(), os.getgid()
                member.uname = member.gname = ""
            safely: dict[str, Any] = {"filter": "data"} if hasattr(tarfile, "data_filter") else {}
            tar.extractall(packages, **safely)
        # Some packages ship files that are not meant to compile, so the status says nothing.
        subprocess.run([sys.executable, "-W", "ignore", "-m", "compileall", "-qqj0", packages])

    try:
        return _once(_environment(form, requirements), build)
    finally:
        Path(archive).unlink()


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    steps: list[Callable[..., Any]] = [make, find, pack, unpack]
    step = next(step for step in steps if step.__name__ == sys.argv[1])
    try:
        print(json.dumps(step(*sys.argv[2:])))
    except subprocess.CalledProcessError:
        sys.exit(1)  # uv has said why
    except OSError as error:
        sys.exit(f"{error}. RESUMEBENCH_CACHE names another folder for environments.")
