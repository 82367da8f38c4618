"""Kind `conformance`: probes of the resume contract, one to a cell."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator

from resumebench.analysis.kinds.conformance.probes import PROBES
from resumebench.analysis.kinds.conformance.properties import PROPERTIES
from resumebench.analysis.measures import Conformance
from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.conformance.abilities import abilities_of, require_workflow
from resumebench.orchestrator.kinds.conformance.protocols import PROTOCOLS, Protocol
from resumebench.orchestrator.kinds.conformance.variants import MEMORY, USUAL, VARIANTS, runs_on
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Crew, Lab, Trial
from resumebench.orchestrator.programs.cell import Cell
from resumebench.orchestrator.programs.table import program_named
from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.catalog import SUBJECTS
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.spelling import choose

_GROUPS = {
    "standard": [name for name, probe in PROBES.items() if probe.group == "standard"],
    "paper": [name for name, probe in PROBES.items() if probe.group == "paper"],
    "all": list(PROBES),
}


def _property(typed: str) -> str:
    return choose("property", typed, [*PROPERTIES, "all"])


def _probe(typed: str) -> str:
    return choose("probe", typed, [*PROBES, *_GROUPS])


def _variant(typed: str) -> str:
    return choose("variant", typed, [USUAL, *VARIANTS])


def _gated_subject(typed: str) -> str:
    return "any" if typed.lower() == "any" else program_named(typed).text


class ConformanceCell(Cell):
    needs = ("workflows",)

    property: Annotated[str, AfterValidator(_property)] = "all"
    probe: Annotated[str, AfterValidator(_probe)] = "standard"
    # Keeps a sweep of versions from multiplying by the gates.
    gated_subject: Annotated[str, AfterValidator(_gated_subject)] = "any"
    variant: Annotated[str, AfterValidator(_variant)] = USUAL

    def options(self) -> dict[str, Any]:
        more = VARIANTS[self.variant].options if self.variant in VARIANTS else {}
        return {**super().options(), "probing": True, **more}

    def module(self) -> str | None:
        return VARIANTS[self.variant].module if self.variant in VARIANTS else None

    def unsupported(self) -> str | None:
        if variant := VARIANTS.get(self.variant):
            if self.program.entry is not SUBJECTS[variant.subject]:
                return f"the variant {self.variant} is one of {variant.subject}"
            if self.gate != "none":
                return f"the variant {self.variant} runs without a gate"
        return super().unsupported()

    def asleep_ms(self) -> float:
        waits = self.gate != "none" and PROTOCOLS[self.probe].outwaits_lease
        return 1000 * self.lease_s if waits else 0

    def busy_workers(self) -> int:
        return 4  # the most processes that any probe races

    def busy_ms(self) -> float:
        return 150


def expand(cells: Sequence[ConformanceCell], lab: Lab) -> list[ConformanceCell]:
    """One cell per probe. A gate, backend or variant that does not fit a subject is left out,
    unless that would leave out the subject."""
    fitting = [
        cell
        for cell in cells
        if not cell.unsupported()
        and (cell.gate == "none" or cell.gated_subject in ("any", cell.subject))
    ]
    covered = {cell.subject for cell in fitting}
    kept = [cell for cell in cells if cell in fitting or cell.subject not in covered]
    probes = [
        cell.model_copy(update={"probe": name, "property": PROBES[name].property})
        for cell in kept
        for name in _GROUPS.get(cell.probe, [cell.probe])
        if cell.property in ("all", PROBES[name].property)
    ]
    if not probes:
        name = cells[0].probe
        raise BadInput(
            f'no probe is left: "{name}" probes {PROBES[name].property}, '
            f'and "property" asks for {cells[0].property}.'
        )
    if not (runnable := [cell for cell in probes if runs_on(cell.probe, cell.variant)]):
        variant = probes[0].variant
        names = ", ".join(VARIANTS[variant].probes.split())
        raise BadInput(f"no probe is left: the variant {variant} takes only {names}.")
    return list(dict.fromkeys(runnable))


def probe(cell: ConformanceCell, crew: Crew, trial: Trial) -> None:
    """Ask the subject what it can do, and put it through the cell's probe if that is enough."""
    protocol = PROTOCOLS[cell.probe]
    trial.note(Conformance(probe=cell.probe, one_process=cell.variant == MEMORY))
    abilities, methods = abilities_of(crew)
    trial.note(Conformance(probe=cell.probe, documented=dict(abilities.documented)))
    _require(protocol, abilities, methods)
    crew.arm = crew.arm.told(workflow=protocol.workflow, **protocol.options)
    if cell.variant == MEMORY:
        crew.use_one_process()
    protocol.run(crew)


def _require(protocol: Protocol, abilities: Abilities, methods: frozenset[str]) -> None:
    require_workflow(abilities, protocol.workflow)
    if "fork" in protocol.needs and not {"bookmark", "fork"} <= methods:
        raise Unsupported(abilities.lacks.get("fork", "the subject has no call that forks a run"))
    if "question_ids" in protocol.needs and "question_ids" in abilities.lacks:
        raise Unsupported(f"the probe needs question ids: {abilities.lacks['question_ids']}")
    if protocol.method and protocol.method not in methods:
        raise Unsupported("the probe is the paper's protocol for another framework")
    if unheeded := [name for name in protocol.options if name not in abilities.options]:
        raise Unsupported(f'the subject has no choice of "{unheeded[0]}"')


KIND = Kind(ConformanceCell, probe, expand, default_reps=2, cites=("conformance",))
