"""What a deploy does to workers: it asks them to end, and starts others, maybe of other code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pydantic import ValidationInfo

from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.lab import Cell, Crew
from resumebench.orchestrator.lab.lab import SharedStore
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.scenarios.subjects.catalog import SUBJECTS
from resumebench.scenarios.subjects.interface import EDITIONS, STEPS_BEFORE_QUESTION, Unsupported

SAME = "same"


def other_release(typed: str, info: ValidationInfo) -> str:
    """A bare version, or "latest", is one of the cell's own subject."""
    typed = typed.strip()
    if typed.lower() == SAME or "subject" not in info.data:
        return SAME
    old = parse_subject(info.data["subject"])
    if typed.lower() == "latest" or (typed[:1].isdigit() and ".py" not in typed):
        if old.file:
            raise ValueError(f'"{typed}" is no version of a file. Give the new subject in full.')
        typed = f"{old.text.split()[0].partition('==')[0]}=={typed}"
    if (new := parse_subject(typed)).entry.module != old.entry.module:
        raise ValueError(f"{new.text} is another framework than {old.text}.")
    return new.text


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
    """A rolling deploy: new code sets the store up, and the target is terminated. Every worker that
    opens from then on runs the new code, beside the old ones. At the end those are retired too."""

    to: str = EDITIONS[0]  # an edition of the bundled workflow, or a subject

    def prepare(self, site: Site) -> None:
        crew, cell = site.crew, site.crew.cell
        if self.to in EDITIONS and not _has_editions(cell):
            raise Unsupported(
                "only LangGraph's bundled graph has changed editions. "
                "Kind fault takes a release as deploy_to"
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
        new = {"options": {"edition": self.to}} if self.to in EDITIONS else {"subject": self.to}
        if is_new := any(crew.changes.get(key) != value for key, value in new.items()):
            if "subject" in new:
                self._migrate(crew)
            crew.changes = {**crew.changes, **new}
        old = crew.enlisted() if is_new else []
        with super().strike(replace(aim, detail={**aim.detail, "to": self.to})):
            yield
        for worker in old:
            worker.retire()

    def _migrate(self, crew: Crew) -> None:
        as_if_empty = SharedStore(crew.store.store)
        crew.lab.dismiss(crew.worker("installer", store=as_if_empty, subject=self.to))


def _has_editions(cell: Cell) -> bool:
    bundled = cell.module() is None and parse_subject(cell.subject).entry == SUBJECTS["langgraph"]
    options = cell.options()
    return bundled and options["workflow"] in STEPS_BEFORE_QUESTION and "api" not in options
