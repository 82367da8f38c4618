"""A store for frameworks that hand over their state and keep none: one JSON file a branch.

A write is atomic and the last one wins. There is no lock, as there is none in the frameworks' docs.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from resumebench.scenarios.subjects.plans import Effects


class Snapshots:
    def __init__(self, folder: str, effects: Effects) -> None:
        self._path = Path(folder, f"{effects.run}.{effects.branch or 'main'}.json")
        self._effects = effects

    def peek(self) -> Any:
        """None if nothing is stored."""
        return json.loads(self._path.read_bytes()) if self._path.exists() else None

    def load(self) -> Any:
        with self._effects.operation("load"):
            return self.peek()

    def save(self, snapshot: Any) -> None:
        text = json.dumps(snapshot, default=str)  # AutoGen leaves its timestamps as they are
        with self._effects.operation("save"):
            with tempfile.NamedTemporaryFile("w", dir=self._path.parent, delete=False) as draft:
                draft.write(text)
            Path(draft.name).replace(self._path)
