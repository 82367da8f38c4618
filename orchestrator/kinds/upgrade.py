"""Kind `upgrade`: one release parks a run, and another finds it in the store and resumes it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from resumebench.analysis.history import Due, Role
from resumebench.analysis.measures import Upgrade
from resumebench.errors import CallFailed
from resumebench.orchestrator.faults.deploys import SAME, other_release
from resumebench.orchestrator.faults.fault import Aim, Site
from resumebench.orchestrator.faults.workers import Kill
from resumebench.orchestrator.kinds.conformance.abilities import abilities_of, require_workflow
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Arm, Crew, SharedStore, Trial, Worker
from resumebench.orchestrator.programs.bundled import APPROVAL, APPROVE
from resumebench.orchestrator.programs.cell import Cell
from resumebench.orchestrator.programs.table import program_named
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.subjects.abilities import ORDERS, SCHEMAS
from resumebench.scenarios.subjects.interface import Unsupported

_WORKFLOWS = {"none": "approval", "message": "chat"}
_FORMER_NAMES = {"total": "amount", "amount": "total"}


class UpgradeCell(Cell):
    needs = ("workflows",)

    upgrade_to: Annotated[str, AfterValidator(other_release)] = SAME
    direction: Literal["upgrade", "rollback"] = "upgrade"
    # What the new release does to a field of the state. "message" changes none, and has one of
    # the framework's own objects in the state.
    change: Literal["none", "message", "added", "removed", "renamed", "retyped"] = "none"

    def options(self) -> dict[str, Any]:
        return {**super().options(), "probing": True}

    def busy_ms(self) -> float:
        return 200

    def release(self, new: bool) -> Arm:
        arm = self.arm().told(workflow=_WORKFLOWS.get(self.change, "order"))
        if self.change in SCHEMAS:
            arm = arm.told(schema=self.change if new else "base")
        is_other = new and self.upgrade_to != SAME
        return replace(arm, program=program_named(self.upgrade_to)) if is_other else arm


def upgrade(cell: UpgradeCell, crew: Crew, trial: Trial) -> None:
    """The old release makes the store, and the new one runs its own set-up over it, migrations
    included. An upgrade parks before that, and a rollback after it."""
    old, new = cell.release(new=False), cell.release(new=True)
    require_workflow(abilities_of(crew)[0], old.options["workflow"])
    crew.use_own_store()
    rollback = cell.direction == "rollback"
    parking, resuming = (new, old) if rollback else (old, new)
    client = Client.begin(crew, APPROVAL)
    if cell.change in SCHEMAS:
        before, after = ORDERS[parking.options["schema"]], SCHEMAS[resuming.options["schema"]]
        trial.expect(Due(run=client.run, step="invoice"))
        trial.note(Upgrade(parked_fields=dict(before), due_fields=_carried_over(before, after)))
    if rollback:
        crew.worker("installer", arm=old)
    if isinstance(parker := _deploy(crew, "parker", parking), str):
        raise Unsupported(f"the new release cannot open the store: {parker}")
    if (parked := parker.start(client.run).wait()).status != "ok":
        raise Unsupported(f"{parking.program} parks no such run: {parked.error[:200]}")
    Kill().inflict(Aim(Site(crew, 0), crew.target(parker)))
    if isinstance(resumer := _deploy(crew, Role.RESUMER, resuming), str):
        trial.note(Upgrade(open_error=resumer))
    else:
        resumer.resume(client.run, None, APPROVE).wait()
        client.finish(resumer)


def _deploy(crew: Crew, role: str, release: Arm) -> Worker | str:
    """A worker that opens the store as its first user would, or how it fails on what it finds."""
    try:
        return crew.worker(role, 1, arm=release, store=SharedStore(crew.store.store))
    except CallFailed as error:  # a hang may be the machine's doing, and so is no verdict
        # If it cannot open an empty store either, the upgrade is not to blame, and this raises.
        crew.worker("control", 1, arm=release, store=crew.lab.new_store(release.backend))
        return f"{error.raised}: {error.said}"


def _carried_over(parked: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """What each field has to hold if nothing is lost: the parked value, in the field's type."""
    return {
        name: type(default)(parked.get(name, parked.get(_FORMER_NAMES.get(name, ""), default)))
        for name, default in schema.items()
    }


KIND = Kind(UpgradeCell, upgrade, default_reps=1)
