"""The code that a host needs, sent down the agent's own stream: nothing is installed there."""

import base64
import functools
import importlib.machinery
import importlib.util
import io
import struct
import sys
import zipfile
from pathlib import Path

import resumebench

BOOTED = b"resumebench agent booted\n"

# Parses on any Python 3, so that an old one can say that it is too old. The alarm bounds the wait
# for the bundle. The working directory leaves sys.path because users' modules could shadow ours.
BOOT = f"""\
import sys
sys.path[:] = [entry for entry in sys.path if entry]
if sys.version_info < (3, 10):
    sys.exit("Python 3.10 or later is needed, and this is " + sys.version.split()[0])
import base64, io, json, os, shutil, signal, tempfile, zipfile
signal.alarm(60)
os.write(1, {BOOTED!r})
bundle = zipfile.ZipFile(io.BytesIO(base64.b64decode(sys.stdin.buffer.readline())))
home, chosen = "", os.environ.get("TMPDIR", "")
if os.path.isdir(chosen) and os.access(chosen, os.W_OK):
    tempfile.tempdir = os.path.abspath(chosen)  # or a full one would be passed over in silence
try:
    home = tempfile.mkdtemp(prefix="resumebench-%d-" % os.getpid())
    bundle.extractall(home)
except OSError as error:
    shutil.rmtree(home, ignore_errors=True)
    said = "cannot write in %s: %s. Free some space there, or set TMPDIR to another folder."
    print(json.dumps(dict(shortage=said % (tempfile.tempdir or "TMPDIR", error.strerror))))
    sys.exit(1)
sys.path.insert(0, home + "/code")
from resumebench.hosts.remote.agent import serving
signal.alarm(0)
serving.main(home)
"""

# The gate that was sent goes last: code is tested with its environment's own gate, if it has one.
_ENTER = (
    "import sys; home = sys.argv.pop(1); "
    "sys.path[:] = [home + '/code', *filter(None, sys.path), home + '/gate']; "
    "import importlib; importlib.import_module(sys.argv.pop(1)).main()"
)


def module_command(python: str, home: str, module: str) -> list[str]:
    """The command that runs a bundled module's `main()` in any interpreter of the host."""
    return [python, "-u", "-c", _ENTER, home, module]


def gate_folder() -> Path:
    """The gate that `import resumegate` gives here: one installed separately, or else our copy."""
    # After `pip install --target`, nothing has put our copy on the path.
    path = [*sys.path, str(Path(resumebench.__file__).with_name("_carried"))]
    gate = importlib.machinery.PathFinder.find_spec("resumegate", path)
    assert gate and gate.origin
    return Path(gate.origin).parent


@functools.cache
def packed(local: bool = False) -> bytes:
    """For this machine size is of no account, so it is not compressed and has the bytecode too."""
    ours = Path(resumebench.__file__).parent
    folders = {
        "code/resumebench/hosts": ours / "hosts",
        "code/resumebench/scenarios": ours / "scenarios",
        "gate/resumegate": gate_folder(),
    }
    files = {f"code/resumebench/{path.name}": path for path in sorted(ours.glob("*.py"))}
    for name, folder in folders.items():
        for path in sorted([*folder.rglob("*.py"), *folder.glob("*.so")]):
            files[f"{name}/{path.relative_to(folder)}"] = path
    buffer, method = io.BytesIO(), zipfile.ZIP_STORED if local else zipfile.ZIP_DEFLATED
    # Packagers may give files dates before 1980, which the zip format lacks.
    with zipfile.ZipFile(buffer, "w", method, compresslevel=1, strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
            if local and (compiled := _bytecode(path)):
                place = Path(name).parent / "__pycache__"
                archive.writestr(
                    f"{place}/{path.stem}.{sys.implementation.cache_tag}.pyc", compiled
                )
    return base64.b64encode(buffer.getvalue()) + b"\n"


def _bytecode(source: Path) -> bytes | None:
    """What Python has cached for a file, if it is up to date. A copy of the file has another date,
    so the header is changed to name the source by its hash (PEP 552)."""
    try:
        cached = Path(importlib.util.cache_from_source(source, optimization="")).read_bytes()
    except OSError:
        return None
    magic, found = importlib.util.MAGIC_NUMBER, source.stat()
    dated = magic + struct.pack("<III", 0, int(found.st_mtime) & 0xFFFFFFFF, found.st_size)
    if not cached.startswith(dated):
        return None
    hashed = magic + struct.pack("<I", 0b11) + importlib.util.source_hash(source.read_bytes())
    return hashed + cached[len(dated) :]
