"""What a deploy does to workers: it asks them to end, and starts others, maybe of other code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.lab import Cell
from resumebench.orchestrator.lab.lab import SharedStore
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.scenarios.subjects.catalog import SUBJECTS
from resumebench.scenarios.subjects.interface import EDITIONS, Unsupported


@dataclass(frozen=True)
class Terminate(Fault):
    """SIGTERM, and SIGKILL if the target has not ended in time. Healing waits for its end."""

    grace_s: float = 1

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        sent_ns, await_end = aim.target.terminate(self.grace_s)
        aim.landed(at_ns=sent_ns)
        try:
            yield
        finally:
            killed_ns = await_end()
        if killed_ns:
            aim.site.crew.trial.fault("SIGKILL", aim.target.name, killed_ns)


@dataclass(frozen=True)
class Deploy(Terminate):
    """One step of a rolling deploy: new code sets the store up, and the target is terminated.
    Every worker that opens from then on runs the new code, beside the old ones that are left."""

    to: str = EDITIONS[0]  # an edition of the bundled workflow, or a subject

    def prepare(self, site: Site) -> None:
        crew, cell = site.crew, site.crew.cell
        if self.to in EDITIONS and not _has_editions(cell):
            raise Unsupported(
                "only LangGraph's bundled graph has changed editions: give deploy_to a release"
            )
        if self.to not in EDITIONS:
            crew.use_own_store()  # its migrations must not reach other trials

            def install() -> None:
                store = crew.lab.new_store(cell)
                crew.lab.dismiss(crew.worker("installer", store=store, subject=self.to))

            crew.lab.once(("installed", self.to, cell.backend, cell.gate), install)

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        crew = aim.site.crew
        if self.to in EDITIONS:
            crew.options = {**crew.options, "edition": self.to}
        elif crew.changes.get("subject") != self.to:
            migrating: dict[str, Any] = {"store": SharedStore(crew.store.store), "subject": self.to}
            crew.lab.dismiss(crew.worker("installer", **migrating))
            crew.changes = {**crew.changes, "subject": self.to}
        with super().strike(replace(aim, detail={**aim.detail, "to": self.to})):
            yield


def _has_editions(cell: Cell) -> bool:
    bundled = cell.module() is None and parse_subject(cell.subject).entry == SUBJECTS["langgraph"]
    return bundled and "api" not in cell.options()
