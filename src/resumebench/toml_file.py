"""Reads the TOML files that users write, as their editors save them."""

import json
from pathlib import Path
from typing import Any

import tomllib

from resumebench.errors import BadInput

LARGEST_BYTES = 1_000_000


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}).") from None
    if len(content) > LARGEST_BYTES:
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
