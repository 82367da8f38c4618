"""Gives a search of the user's workflow or service what a check of it would be told."""

from dataclasses import replace

from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.check.searched import NOT_FOR_A_SEARCH, OwnSearch
from resumebench.orchestrator.plan.check_options import Options, scenario_of, with_kept
from resumebench.orchestrator.plan.scenario import Scenario


def with_users_options(scenario: Scenario) -> Scenario:
    """They come from [tool.resumebench] or the service's file. The scenario's own keys win."""
    cells = [_filled(cell) if isinstance(cell, OwnSearch) else cell for cell in scenario.cells]
    return replace(scenario, cells=tuple(cells))


def _filled(cell: OwnSearch) -> OwnSearch:
    if not (target := cell.subject if cell.is_service() else cell.target):
        raise BadInput(f'services cannot share a scenario with the subject "{cell.subject}".')
    check = scenario_of(with_kept(Options(target=target))).cells[0]
    kept = {key: value for key, value in check if key not in NOT_FOR_A_SEARCH}
    settled = {"target", "backend"} if cell.is_service() else {"target"}
    given = {key: value for key, value in cell if key in cell.model_fields_set - settled}
    return OwnSearch(**kept | given)
