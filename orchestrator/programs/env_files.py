"""Finds the values in a project's `.env` files, which its code may load and then print."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from resumebench.secrets import remember_variables

_NAMES = (".env", ".env.*", ".envrc", "*.env")
_PATTERNS = (*_NAMES, *(f"*/{name}" for name in _NAMES))
_LARGEST_BYTES = 1_000_000
_SETTING = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*[=:][ \t]*"""
    r"""(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|(.*))""",
    re.MULTILINE,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def remember_env_files(folder: Path) -> None:
    """Those in the folder and one below it. Above it, `load_dotenv` looks only for `.env`."""
    above = [parent / ".env" for parent in folder.parents]
    for path in [*above, *(path for pattern in _PATTERNS for path in folder.glob(pattern))]:
        try:
            if path.is_file() and path.stat().st_size <= _LARGEST_BYTES:
                for name, value in settings_in(path.read_bytes()):
                    remember_variables({name: value})
        except OSError:
            continue  # then the project's code cannot read it either


def settings_in(content: bytes) -> Iterator[tuple[str, str]]:
    """Each value in every way that a loader may read it."""
    text = content.decode(json.detect_encoding(content), errors="replace")
    for name, double, single, bare in _SETTING.findall("\n".join(text.splitlines())):
        written = double or single or bare.strip()
        unescaped = re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), written)
        uncommented = re.split(r"\s+#", bare)[0].strip()
        yield from ((name, value) for value in {written, unescaped, uncommented} - {""})
