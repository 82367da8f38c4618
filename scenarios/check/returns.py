"""What a replaced effect returns, and the receiver replies: JSON, or what a factory makes."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

from resumebench.scenarios.check.project import Project, WorkflowError, blamed
from resumebench.scenarios.check.signatures import signature_of

_OTHERS = ""  # the name that stands for every effect that has no entry


class Returns:
    def __init__(self, project: Project, options: Mapping[str, Any]) -> None:
        self._project = project
        self._values: Mapping[str, Any] = options["returns"]
        self._references: Mapping[str, str] = options["factories"]
        self._statuses: Mapping[str, int] = options["statuses"]
        self.named = {*self._values, *self._references} - {_OTHERS}

    def load(self) -> None:
        """Once the effects are replaced, because a factory's module may import theirs."""
        for reference in self._references.values():
            self._factory(reference)

    def to_call(self, effect: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """A factory is given the effect's arguments, if it takes any."""
        name = effect if effect in self.named else _OTHERS
        if name not in self._references:
            return copy.deepcopy(self._values.get(name))
        factory = self._factory(self._references[name])
        return factory(*args, **kwargs) if _takes_arguments(factory) else factory()

    def to_request(self, route: str, fields: Mapping[str, Any]) -> Any:
        value = self.to_call(route, (fields,), {})
        return {} if value is None and route not in self.named else value

    def status(self, route: str) -> int:
        return self._statuses.get(route, 200)

    def _factory(self, reference: str) -> Callable[..., Any]:
        module, _, path = reference.rpartition(":")
        with blamed(f"--returns {reference}: importing it"):
            found = functools.reduce(getattr, path.split("."), self._project.load(module))
        if not callable(found):
            raise WorkflowError(f"--returns {reference}: this is no function. Name one, or JSON.")
        return found


def _takes_arguments(factory: Callable[..., Any]) -> bool:
    """A class is made bare: its arguments are not the effect's."""
    return not isinstance(factory, type) and bool(signature_of(factory).parameters)
