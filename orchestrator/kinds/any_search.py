"""Kind `chaos` as scenarios name it: on a bundled workflow, or on the user's own or a service."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.chaos import protocol
from resumebench.orchestrator.kinds.chaos.cell import SearchKeys
from resumebench.orchestrator.kinds.check.searched import OwnSearch
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.subjects import names_a_service


def _other_cell(keys: Mapping[str, Any]) -> type[SearchKeys] | None:
    subjects = subject if isinstance(subject := keys.get("subject"), list) else [subject]
    is_own = "target" in keys or any(names_a_service(str(subject)) for subject in subjects)
    return OwnSearch if is_own else None


def _expand(cells: Sequence[SearchKeys], lab: Lab) -> list[SearchKeys]:
    """A plain run shows whether the user's graph is gated already, and whether it is async."""
    expanded: list[SearchKeys] = []
    for cell in cells:
        if isinstance(cell, OwnSearch):
            if reason := cell.unsupported():
                raise BadInput(f"{reason}.")
            arm = cell.workflow_in(lab).arm
            expanded.append(cell.model_copy(update={"gate": arm.gate, "saver": arm.saver}))
        else:
            expanded.append(cell)
    return list(dict.fromkeys(expanded))


KIND = replace(protocol.KIND, expand=_expand, other_cell=_other_cell)
