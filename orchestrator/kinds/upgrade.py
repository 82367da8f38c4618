"""Kind `upgrade`: one release parks a run, and another finds it in the store and resumes it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from resumebench.analysis.history import Due, Role
from resumebench.errors import CallFailed
from resumebench.orchestrator.faults.deploys import SAME, other_release
from resumebench.orchestrator.faults.fault import Aim, Site
from resumebench.orchestrator.faults.targets import Workers
from resumebench.orchestrator.faults.workers import Kill
from resumebench.orchestrator.kinds.conformance.abilities import abilities_of, require_workflow
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Cell, Crew, Trial, Worker
from resumebench.orchestrator.lab.lab import SharedStore
from resumebench.orchestrator.workflow.bundled import APPROVAL, APPROVE
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.subjects.abilities import ORDERS, SCHEMAS
from resumebench.scenarios.subjects.interface import Unsupported

_WORKFLOWS = {"none": "approval", "message": "chat"}
_FORMER_NAMES = {"total": "amount", "amount": "total"}


class UpgradeCell(Cell):
    upgrade_to: Annotated[str, AfterValidator(other_release)] = SAME
    direction: Literal["upgrade", "rollback"] = "upgrade"
    # What the new release does to a field of the state. "message" changes none, and has one of
    # the framework's own objects in the state.
    change: Literal["none", "message", "added", "removed", "renamed", "retyped"] = "none"

    def options(self) -> dict[str, Any]:
        return {**super().options(), "probing": True}

    def busy_ms(self) -> float:
        return 200

    def release(self, new: bool) -> dict[str, Any]:
        """What a worker of the old or the new release is opened with."""
        options = {"workflow": _WORKFLOWS.get(self.change, "order")}
        if self.change in SCHEMAS:
            options["schema"] = self.change if new else "base"
        subject = self.upgrade_to if new and self.upgrade_to != SAME else self.subject
        return {"subject": subject, "options": options}


def upgrade(cell: UpgradeCell, crew: Crew, trial: Trial) -> None:
    """The old release makes the store, and the new one runs its own set-up over it, migrations
    included. An upgrade parks before that, and a rollback after it."""
    old, new = cell.release(new=False), cell.release(new=True)
    require_workflow(abilities_of(crew.lab, cell, trial)[0], old["options"]["workflow"])
    crew.use_own_store()
    rollback = cell.direction == "rollback"
    parking, resuming = (new, old) if rollback else (old, new)
    client = Client.begin(crew, APPROVAL)
    run = client.run
    _expect(trial, run, parking["options"].get("schema"), resuming["options"].get("schema"))
    if rollback:
        crew.worker("installer", **old)
    if not (parker := _deploy(cell, crew, trial, "parker", parking)):
        raise Unsupported(f"the new release cannot open the store: {trial.measures['open_error']}")
    if (parked := parker.start(run).wait()).status != "ok":
        raise Unsupported(f"{parking['subject']} parks no such run: {parked.error[:200]}")
    Kill().inflict(Aim(Site(crew), Workers(parker)))
    if resumer := _deploy(cell, crew, trial, Role.RESUMER, resuming):
        resumer.resume(run, None, APPROVE).wait()
        client.finish([resumer])


def _deploy(
    cell: Cell, crew: Crew, trial: Trial, role: str, release: Mapping[str, Any]
) -> Worker | None:
    """A worker that opens the store as its first user would. None if it fails on what it finds."""
    try:
        return crew.worker(role, 1, store=SharedStore(crew.store.store), **release)
    except CallFailed as error:  # a hang may be the machine's doing, and so is no verdict
        # If it cannot open an empty store either, the upgrade is not to blame, and this raises.
        crew.worker("control", 1, store=crew.lab.new_store(cell), **release)
        trial.measures["open_error"] = f"{error.raised}: {error.said}"
        return None


def _expect(trial: Trial, run: str, before: str | None, after: str | None) -> None:
    if before and after:
        trial.expect(Due(run=run, step="invoice"))
        trial.measures["parked_fields"] = dict(ORDERS[before])
        trial.measures["due_fields"] = _carried_over(ORDERS[before], SCHEMAS[after])


def _carried_over(parked: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """What each field has to hold if nothing is lost: the parked value, in the field's type."""
    return {
        name: type(default)(parked.get(name, parked.get(_FORMER_NAMES.get(name, ""), default)))
        for name, default in schema.items()
    }


KIND = Kind(UpgradeCell, upgrade, default_reps=1)
