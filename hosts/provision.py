"""Makes a cached environment with uv, on the host that needs it. Runs as a process of its own.

    provision UV venv REQUIREMENT...      a virtual environment
    provision UV overlay REQUIREMENT...   a folder of packages to put beside another environment

The last line printed is the folder. It is built under another name and then renamed, so the cache
never holds half of one.
"""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

NEWEST = "==latest"


def cache_folder() -> Path:
    if chosen := os.environ.get("RESUMEBENCH_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "resumebench"


def _name(form: str, requirements: list[str]) -> str:
    traits = [form, os.path.realpath(sys.executable), platform.python_version()]
    if any(requirement.endswith(NEWEST) for requirement in requirements):
        traits.append(time.strftime("%Y-%m-%d"))  # "latest" is looked up again each day
    digest = hashlib.sha256("\n".join([*traits, *sorted(requirements)]).encode()).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', requirements[0])[:48]}-{digest[:12]}"


def _build(uv: str, form: str, requirements: list[str], folder: Path) -> None:
    def run(*arguments: str | Path) -> None:
        subprocess.run([uv, "--no-progress", "--color=never", *arguments], check=True, cwd="/")

    install = ["pip", "install", "--compile-bytecode"]
    wanted = [requirement.removesuffix(NEWEST) for requirement in requirements]
    if form == "venv":
        run("venv", "--relocatable", "--python", sys.executable, folder)
        run(*install, "--python", folder / "bin" / "python", "--", *wanted)
    else:
        run(*install, "--python", sys.executable, "--no-deps", "--target", folder, "--", *wanted)


def provision(uv: str, form: str, requirements: list[str]) -> Path:
    folder = cache_folder() / "environments" / _name(form, requirements)
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_name(f".{folder.name}.draft")
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            try:
                _build(uv, form, requirements, draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    uv, form, *requirements = sys.argv[1:]
    try:
        print(provision(uv, form, requirements))
    except subprocess.CalledProcessError:
        sys.exit(1)  # uv has said why
    except OSError as error:
        sys.exit(f"{error}. RESUMEBENCH_CACHE names another folder for environments.")
