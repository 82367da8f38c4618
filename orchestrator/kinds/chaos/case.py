"""The small file that a shrunk failure is handed over in, and that `replay` runs."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.schedule import Schedule
from resumebench.errors import BadInput
from resumebench.orchestrator.faults.table import FAULTS
from resumebench.orchestrator.kinds.chaos.cell import DRAWN, ChaosCell
from resumebench.orchestrator.programs.sealing import sealed_keys
from resumebench.orchestrator.schedules.sends import SENDS
from resumebench.spelling import unknown

_MOST_BYTES = 50_000_000
# They say how a schedule was come by, and change nothing in how it is followed.
_OF_THE_SEARCH = (
    "runs",
    "duration_s",
    "faults",
    "workers",
    "total_runs",
    "faulty_share",
    "shrink_s",
)
# The other fields are for workers that serve one run alone.
_OF_A_STEP = ("request", "after_lease", "send", "host", "at", "fault", "settings", "lasts")


class Case(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    scenario: dict[str, Any]  # of one cell
    outcome: Outcome
    schedule: Schedule

    @classmethod
    def of(cls, cell: ChaosCell, outcome: Outcome, schedule: Schedule) -> "Case":
        keys = {key: value for key, value in cell.as_keys().items() if key not in _OF_THE_SEARCH}
        return cls(
            scenario={"kind": "chaos", **sealed_keys(keys)}, outcome=outcome, schedule=schedule
        )

    def as_text(self) -> str:
        return json.dumps(self.model_dump(mode="json", exclude_defaults=True), indent=1) + "\n"


def read_case(path: Path) -> Case:
    if path.stat().st_size > _MOST_BYTES:
        raise BadInput(f"{path} is over {_MOST_BYTES // 10**6} MB, so it is no shrunk schedule.")
    try:
        case = Case.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise BadInput(f"{path} is no shrunk schedule: {where}: {first['msg']}.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is no shrunk schedule, since it is not JSON: {error}.") from None
    if not case.schedule.runs:
        raise BadInput(f"{path}: the schedule has no run.")
    return case


def check_steps(case: Case, path: Path) -> None:
    for step in (step for run in case.schedule.runs for step in run):
        if strange := sorted(step.as_json().keys() - set(_OF_A_STEP)):
            raise BadInput(f"{path}: {unknown('field', strange[0], _OF_A_STEP)}")
        if step.send and step.send not in (sends := [name for name in DRAWN if name in SENDS]):
            raise BadInput(f"{path}: {unknown('misbehaviour', step.send, sends)}")
        if step.fault and step.fault not in FAULTS:
            raise BadInput(f"{path}: {unknown('fault', step.fault, FAULTS)}")
        if bool(step.fault) != bool(step.at):
            raise BadInput(f'{path}: a step needs both "fault" and "at", or neither.')
        if step.fault and step.send and not SENDS[step.send].takes_faults:
            raise BadInput(f"{path}: {step.send} cannot share a step with a fault.")
        wanted = FAULTS[step.fault].example_settings() if step.fault else {}
        if _shape(step.settings) != _shape(wanted):
            like = json.dumps(wanted)
            raise BadInput(f'{path}: the "settings" of {step.fault or step.send} are like {like}.')


def _shape(settings: dict[str, Any]) -> dict[str, type]:
    return {name: float if type(v) is int else type(v) for name, v in settings.items()}
