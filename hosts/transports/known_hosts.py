"""Looks a machine up in known_hosts files. paramiko's own reader fails on marked lines, and knows
no wildcards."""

import contextlib
import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from paramiko import HostKeys


@dataclass
class KnownKeys:
    keys: dict[str, str] = field(default_factory=dict)  # each key's type, by the key in base64
    revoked: set[str] = field(default_factory=set)


def listed_name(address: str, port: int) -> str:
    return address.lower() if port == 22 else f"[{address.lower()}]:{port}"


def look_up(name: str, files: Iterable[Path]) -> KnownKeys:
    known = KnownKeys()
    for file in files:
        with contextlib.suppress(OSError):
            for line in file.read_text("utf-8-sig", errors="replace").splitlines():
                words = line.split()
                marker = words.pop(0) if words and words[0].startswith("@") else ""
                if len(words) < 3 or words[0].startswith("#") or not _matches(name, words[0]):
                    continue
                if marker == "@revoked":
                    known.revoked.add(words[2])
                elif not marker:
                    known.keys[words[2]] = words[1]
    return known


def _matches(name: str, patterns: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return HostKeys.hash_host(name, patterns) == patterns
        except (ValueError, IndexError, AssertionError):
            return False
    fitting = [
        pattern
        for pattern in patterns.lower().split(",")
        if fnmatch.fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)
