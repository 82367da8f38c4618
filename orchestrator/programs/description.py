"""What a user has said of their own program: its input, answers, effects and surroundings."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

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
from resumebench.orchestrator.programs.env_files import remember_env_files
from resumebench.orchestrator.programs.sealing import is_harmless
from resumebench.scenarios.receiver.messages import ROUTE
from resumebench.secrets import (
    is_opaque,
    is_secret_name,
    redact,
    remember_fields,
    remember_variables,
)

_HOST = re.compile(r"/.+|[\w.-]+(:\d{1,5})?|[0-9a-f:]+")
# A real key is not even sent to the receiver.
_FOR_A_MODEL = {
    "OPENAI_BASE_URL": "{receiver}/v1",
    "OPENAI_API_BASE": "{receiver}/v1",
    "OPENAI_API_KEY": "dummy",
    "ANTHROPIC_BASE_URL": "{receiver}",  # its SDK adds /v1 itself
    "ANTHROPIC_API_URL": "{receiver}",  # langchain-anthropic's
    "ANTHROPIC_API_BASE": "{receiver}",  # LiteLLM's
    "ANTHROPIC_API_KEY": "dummy",
}
_GONE = ("offline", "allow_programs")  # run folders of 0.2.0 have these
_PLAIN = ("target", "root", "key", "keep_saver", "unconfined")


class Description(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    target: str  # FILE.py:NAME, MODULE:NAME, or a service's file
    root: str = ""  # the project's folder, if a langgraph.json says so
    input: Any = {}
    more_inputs: list[Any] = []  # a check tries each
    answers: Annotated[list[Any], Field(min_length=1)] = [True]  # the last serves the rest
    effects: dict[str, str] = {}  # MODULE:FUNCTION, or a route such as "POST /refunds", by name
    stubs: dict[str, str] = {}  # MODULE:FUNCTION by name: replaced too, but no effects
    returns: dict[str, Any] = {}  # by name; "" is for all others
    factories: dict[str, str] = {}  # likewise: MODULE:FUNCTION, which makes what is returned
    statuses: dict[str, int] = {}  # of the receiver's replies, by route
    model: list[Any] | None = None  # its script
    env: Annotated[dict[str, str], Field(repr=False)] = {}
    keep_saver: bool = False
    unconfined: bool = False
    allow_hosts: list[str] = []
    allow_writes: list[str] = []  # absolute paths
    key: str = ""  # the argument that is an idempotency key
    effect_keys: dict[str, str] = {}  # the same, by the name of an effect that has its own
    config: dict[str, Any] | None = None
    context: Any = None
    rejects: list[Any] = []
    always: list[str] = []  # the names of effects
    fires: dict[str, int] = {}  # by name
    raises: list[str] = []  # each MODULE:CLASS
    waived: list[str] = []  # nodes, tools and threads that the user knows to be untested
    # No run folder keeps these.
    python: Annotated[str, Field(exclude=True)] = ""
    defaults: Annotated[dict[str, Any], Field(exclude=True)] = {}  # for the keys of a scenario

    @property
    def routes(self) -> list[str]:
        return [name for name in self.effects if ROUTE.match(name)]

    @property
    def expected_effects(self) -> list[str]:
        """The effects that a yes leads to."""
        return [name for name in self.effects if self.fires.get(name) != 0]

    @property
    def secret_env(self) -> dict[str, str]:
        """The variables whose values are written nowhere."""
        return {name: value for name, value in self.env.items() if not is_harmless(value, name)}

    def uses(self, placeholder: str) -> bool:
        return any(placeholder in value for value in self.env.values())

    def remember_secrets(self) -> None:
        """From now on, its values and those of its project are struck from what is shown."""
        file = Path(self.target.rpartition(":")[0] or self.target)
        for folder in {Path.cwd(), file.resolve().parent, Path(self.root).resolve()}:
            remember_env_files(folder)
        remember_variables(os.environ)
        remember_variables(self.env)
        variables = {**os.environ, **self.env}
        tokens = [v for name, v in variables.items() if is_secret_name(name) and is_opaque(v)]
        for route in self.routes:
            if any(token in route for token in tokens):
                raise BadInput(
                    f'the effect "{redact(route)}" has a secret in its path, and its name is in '
                    "every result. Write * for that part."
                )
        data = self.input, self.more_inputs, self.answers, self.rejects, self.config, self.context
        remember_fields([*data, *self.returns.values(), self.model])

    def as_keys(self) -> dict[str, Any]:
        """As a cell has it. There JSON is text, since a list stands for several cells."""
        return {k: v if k in _PLAIN else json.dumps(v) for k, v in self.model_dump().items()}

    def with_keys(self, keys: Mapping[str, Any]) -> Self:
        read = {
            k: v if k in _PLAIN else json.loads(str(v)) for k, v in keys.items() if k not in _GONE
        }
        return self.model_validate({**dict(self), **read})


KEYS = [name for name, field in Description.model_fields.items() if not field.exclude] + list(_GONE)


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
    variables = dict(_FOR_A_MODEL if has_model else {})
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value:
            raise BadInput("--env: write NAME=VALUE, such as BANK_URL={receiver}, or only NAME.")
        if not equals:
            if name not in os.environ:
                raise BadInput(f"--env {name}: this variable is not set. Export it, or add =VALUE.")
            value = os.environ[name]
        variables[name] = value
    return variables


def hosts_of(typed: Sequence[str]) -> list[str]:
    for host in typed:
        if not _HOST.fullmatch(host.lower()):
            raise BadInput(
                f'--allow-host "{redact(host)[:200]}": write HOST or HOST:PORT, such as '
                "localhost:5432, without a scheme or a path."
            )
    return [host if host.startswith("/") else host.lower() for host in typed]
