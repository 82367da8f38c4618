"""Opens the first workers of a check, and blames what fails there on the right party."""

from typing import Any

from resumebench.analysis.history import Role
from resumebench.errors import BadInput, CallFailed, WorkerDied, WorkerHung
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.lab import Crew, Worker

# The user's code or options, and the gate's refusal of their graph, saver or LangGraph.
_THE_USERS = ("WorkflowError", "Unsupported")


def open_worker(cell: CheckCell, crew: Crew, **changes: Any) -> Worker:
    try:
        return crew.worker(Role.OWNER, **changes)
    except CallFailed as error:
        if error.raised in _THE_USERS:
            raise BadInput(error.said) from None
        raise
    except WorkerDied as error:
        raise BadInput(f"Importing {cell.target} ends its process: {error.without_log()}") from None
    except WorkerHung as error:
        raise BadInput(
            f"Importing {cell.target} hangs, or is slow. Each process of the check imports it, so "
            "move slow work into the node that needs it, or raise the limit with "
            f"--set timeout_s=SECONDS.\n{error.without_log()}"
        ) from None
