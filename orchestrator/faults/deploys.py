"""What a deploy does to workers: it asks them to end, and starts others, maybe of other code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar

from pydantic import ValidationInfo

from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.lab import Arm, SharedStore
from resumebench.orchestrator.programs.abilities import lack
from resumebench.orchestrator.programs.table import program_named
from resumebench.scenarios.subjects.interface import EDITIONS, Unsupported

SAME = "same"


def other_release(typed: str, info: ValidationInfo) -> str:
    """A bare version, or "latest", is one of the cell's own subject."""
    typed = typed.strip()
    if typed.lower() == SAME:
        return SAME
    old = info.data["program"]
    if typed.lower() == "latest" or (typed[:1].isdigit() and ".py" not in typed):
        if old.file:
            raise ValueError(f'"{typed}" is no version of a file. Give the new subject in full.')
        typed = f"{old.text.split()[0].partition('==')[0]}=={typed}"
    if (new := program_named(typed)).entry.module != old.entry.module:
        raise ValueError(f"{new.text} is another framework than {old.text}.")
    return new.text


@dataclass(frozen=True)
class Terminate(Fault):
    """SIGTERM, and SIGKILL if the target has not ended in time. Healing waits for its end."""

    grace_s: float = 1
    needs: ClassVar[tuple[str, ...]] = ("kills",)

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
    needs = ("workflows",)

    def prepare(self, site: Site) -> None:
        crew = site.crew
        if self.to not in EDITIONS:
            crew.use_own_store()  # its migrations must not reach other trials

            def install() -> None:
                crew.dismiss(
                    crew.worker("installer", arm=new, store=crew.lab.new_store(new.backend))
                )

            new = self._deployed(crew.arm)
            crew.lab.once(("installed", self.to, new.backend, new.gate), install)
        elif reason := lack(crew.arm, ["editions"]):
            raise Unsupported(f"{reason}. Kind fault takes a release as deploy_to")

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        crew = aim.site.crew
        before, crew.arm = crew.arm, self._deployed(crew.arm)
        if self.to not in EDITIONS:
            as_if_empty = SharedStore(crew.store.store)
            crew.dismiss(crew.worker("installer", store=as_if_empty))
        old = crew.enlisted() if crew.arm != before else []
        with super().strike(replace(aim, detail={**aim.detail, "to": self.to})):
            yield
        for worker in old:
            worker.retire()

    def _deployed(self, arm: Arm) -> Arm:
        if self.to in EDITIONS:
            return arm.told(edition=self.to)
        return replace(arm, program=program_named(self.to))
