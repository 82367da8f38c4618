"""Reads a service file, and says what is wrong with it before anything is started."""

from pathlib import Path

from pydantic import ValidationError

from resumebench.errors import BadInput
from resumebench.scenarios.service.curl import remember_secrets
from resumebench.scenarios.service.description import Request, Requests, Service
from resumebench.secrets import redact
from resumebench.toml_file import read_toml

_TYPES = {
    "model_type": "must be a table",
    "dict_type": 'must be a table, such as { name = "value" }',
    "list_type": "must be a list, in [brackets]",
    "string_type": "must be text, in quotes",
    "bool_type": "must be true or false, without quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "invalid-json-value": "must be JSON, so a date or a time needs quotes",
    "too_short": "must not be empty",
    "missing": "is missing",
}


def read_service(path: Path) -> Service:
    table = read_toml(path)
    try:
        _refuse_misplaced(table)
        service = Service.model_validate(table)
    except ValidationError as error:
        raise BadInput(redact(f"{path}: {_explain(error)}")) from None
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from None
    try:
        remember_secrets(service, service.variables())
    except KeyError as error:
        raise BadInput(f"{path}: needs the environment variable {error.args[0]}.") from None
    for key, name in (("client", service.client), ("compose", service.compose)):
        if name and not (path.parent / name).is_file():
            raise BadInput(f'{path}: key "{key}": there is no file {path.parent / name}.')
    return service


def _refuse_misplaced(table: dict[str, object]) -> None:
    """In TOML, a line that is added at the end of the file belongs to the last table."""
    requests = table.get("requests")
    for name, request in requests.items() if isinstance(requests, dict) else ():
        if name in Requests.model_fields and isinstance(request, dict):
            for key in request.keys() & Service.model_fields.keys() - Request.model_fields.keys():
                raise ValueError(f'"{key}" is under [requests.{name}]. Move it above all tables.')


def _explain(error: ValidationError) -> str:
    """Shows no value, which could be a token."""
    first = error.errors()[0]
    inner = ("dict", "list", "float", "[key]")  # pydantic's own steps into a value
    key = ".".join(part for part in first["loc"] if isinstance(part, str) and part not in inner)
    if first["type"] == "value_error":
        return (f'key "{key}": ' if key else "") + str(first["ctx"]["error"])
    return f'"{key}" {_TYPES.get(first["type"], first["msg"].replace("Input should", "must"))}.'
