"""The keys of a check, beside the description of its program."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from resumebench.analysis.probes import Family
from resumebench.analysis.schedule import MOST_RACERS
from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.lab import Arm, Lab
from resumebench.orchestrator.programs.cell import Number
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.schedules.named import FaultKeys

EVERY_PROBE = "all"
LONGEST_SEARCH_S = 3600


class CheckCell(FaultKeys):
    needs, keeps_description = ("description",), True

    racers: Annotated[int, Field(ge=2, le=MOST_RACERS)] = 2
    answer_by: Literal["thread", "ticket"] = "thread"
    saver: Literal["auto", "sync", "async"] = "auto"
    probe: Annotated[str, Field(max_length=300)] = EVERY_PROBE
    explore_s: Annotated[Number, Field(ge=0, le=LONGEST_SEARCH_S)] = 0  # of the random search
    input_number: Annotated[int, Field(ge=1)] = 1

    def options(self) -> dict[str, Any]:
        chosen = self.model_dump(include={"saver", "input_number"}, exclude_defaults=True)
        return {**super().options(), **chosen, "unsynced": True}

    def arm(self) -> Arm:
        """No worker serves twice, because the user's modules would remember."""
        return replace(super().arm(), own_store=True)

    def workflow_in(self, lab: Lab) -> OwnWorkflow:
        """Also one that is wrong in a plain run, which the control then reports."""
        workflow = self.program.workflow(lab, self.arm())
        assert isinstance(workflow, OwnWorkflow)
        return workflow

    def settled(self, lab: Lab) -> Self:
        if self.probe == EVERY_PROBE:
            self.program.expect_many_trials(lab)
        return super().settled(lab)

    def search(self) -> ChaosCell:
        keys = {key: value for key, value in self if key in ChaosCell.model_fields}
        return ChaosCell(**keys, duration_s=self.explore_s)

    def runs_first(self) -> bool:
        return self.probe == Family.CONTROL

    def asleep_ms(self) -> float:
        if self.probe == Family.EXPLORE:
            return 0  # it has the servers to itself
        if "workers" not in (arm := self.arm()).abilities:
            return 1000 * arm.lease_s * _waits_of_a_service(self.probe)
        waits = self.gate != "none" and self.probe.startswith((Family.KILL, "client: input after"))
        return 1000 * self.lease_s if waits else super().asleep_ms()

    def may_overlap(self) -> bool:
        """Behind the gate, those that wait out a lease have more lanes, as sleepers."""
        alone = self.probe in (Family.CONTROL, Family.EXPLORE) or self.hits_other_trials()
        return not (alone or (self.gate != "none" and self.asleep_ms()))

    def busy_ms(self) -> float:
        return 60


def _waits_of_a_service(probe: str) -> int:
    """About how often it is given the time to recover."""
    if probe.startswith(("client: input", "fault: receiver_late")):
        return 3
    return 2 if probe.startswith((Family.KILL, Family.FAULT, Family.CLIENT)) else 0
