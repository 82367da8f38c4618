"""Reads the options that say what surrounds a workflow: its environment, its model, the network."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

from resumebench.errors import BadInput
from resumebench.secrets import redact, remember

_SECRET_NAME = re.compile(r"KEY|SECRET|TOKEN|PASS|CREDENTIAL|AUTH", re.IGNORECASE)
_SHORTEST_SECRET = 8  # hiding a shorter text everywhere would garble the output
_HOST = re.compile(r"/.+|[\w.-]+(:\d{1,5})?|[0-9a-f:]+")
# A real key is not even sent to the receiver.
_FOR_A_MODEL = {
    "OPENAI_BASE_URL": "{receiver}/v1",
    "OPENAI_API_BASE": "{receiver}/v1",
    "OPENAI_API_KEY": "dummy",
}


class _ToolCall(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    args: Annotated[dict[str, Any], Field(validation_alias=AliasChoices("args", "arguments"))] = {}


class _Line(BaseModel):
    model_config = ConfigDict(extra="forbid")

    content: Any = ""
    tool_calls: list[_ToolCall] = []
    when: str = ""


_Reply = Annotated[_Line, BeforeValidator(lambda v: {"content": v} if isinstance(v, str) else v)]
_Turn = Annotated[
    list[_Reply], Field(min_length=1), BeforeValidator(lambda v: v if isinstance(v, list) else [v])
]
_SCRIPT = TypeAdapter[Any](Annotated[list[_Turn], Field(min_length=1)])


def script_of(typed: Any) -> Any:
    """The model's script in full: for each turn, a list of replies that have every key."""
    try:
        return _SCRIPT.dump_python(_SCRIPT.validate_python(typed))
    except ValidationError as error:
        first = error.errors()[0]
        turn, *inside = first["loc"] or [None]
        where = "" if turn is None else f", turn {int(turn) + 1}"
        where += "".join(f', "{part}"' for part in inside if isinstance(part, str))
        example = '[{"tool_calls": [{"name": "refund", "args": {"cents": 900}}]}, "Done."]'
        raise BadInput(f"--model{where}: {first['msg']}. A script is like {example}") from None


def environment_of(settings: Sequence[str], has_model: bool) -> dict[str, str]:
    """The cell's keys: `env` is kept in the run folder, and has null for what `secret_env` has."""
    shown: dict[str, str | None] = dict(_FOR_A_MODEL if has_model else {})
    hidden = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals or not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value:
            raise BadInput("--env: write NAME=VALUE, such as BANK_URL={receiver}.")
        shown[name] = value
        if "{receiver}" not in value and (_SECRET_NAME.search(name) or redact(value) != value):
            shown[name], hidden[name] = None, value
            if len(value) >= _SHORTEST_SECRET:
                remember(value)
    return {"env": json.dumps(shown), "secret_env": json.dumps(hidden)}


def hosts_of(typed: Sequence[str]) -> list[str]:
    for host in typed:
        if not _HOST.fullmatch(host.lower()):
            raise BadInput(
                f'--allow-host "{redact(host)[:200]}": write HOST or HOST:PORT, such as '
                "localhost:5432, without a scheme or a path."
            )
    return [host if host.startswith("/") else host.lower() for host in typed]
