"""Reads the TOML files that users write, as their editors save them."""

import json
from pathlib import Path
from typing import Any

import tomllib

from resumebench.errors import BadInput

LARGEST_BYTES = 1_000_000


def read_at_most(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}).") from None


def read_toml(path: Path) -> dict[str, Any]:
    if len(content := read_at_most(path, LARGEST_BYTES + 1)) > LARGEST_BYTES:
        raise BadInput(f"{path}: larger than the limit of {LARGEST_BYTES:,} bytes.")
    try:
        text = content.decode(json.detect_encoding(content))
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except UnicodeDecodeError as error:
        raise BadInput(
            f"{path}: byte {error.start} is not UTF-8. Save the file as UTF-8."
        ) from None
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{path}: not valid TOML: {error}. "
            'Lines look like: racers = [2, 4] or gate = "none", with straight quotes.'
        ) from None
