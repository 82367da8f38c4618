"""What a service file says. docs/service-reference.md explains each key."""

import functools
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

import jmespath
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
)

from resumebench.scenarios.service.placeholders import VARIABLE, Values, fill_text, names, without
from resumebench.spelling import choose, unknown

PACKAGES = ("httpx", "httpx-sse", "jmespath", "pydantic")  # that a client needs
LIBRARIES = {"mcp": ("mcp==2.4.1",), "a2a": ("a2a-sdk==1.4.1", "httpx2>=2.18")}  # and by protocol
MOST_REPLICAS = 64
OF_A_REPLICA = ("port", "receiver", "postgres", "mongodb", "folder", "replica")
OF_A_RUN = ("run", "uuid", "request")
OF_AN_ANSWER = ("question", "answer")

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_Protocol = Literal["http", "langgraph", "ag-ui", "mcp", "a2a"]
_FOR_SOME_PROTOCOLS = {
    "assistant": ("langgraph",),
    "answer_by": ("langgraph",),
    "path": ("ag-ui", "mcp", "a2a"),
    "tool": ("mcp",),
    "input": ("langgraph", "ag-ui", "mcp", "a2a"),
    "extra": ("langgraph", "ag-ui", "mcp", "a2a"),
}
_IGNORED = ("tool", "a2a")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> Any:
    """`PORT = 8000` and `DEBUG = true` mean what they would in a shell."""
    return str(value).lower() if isinstance(value, int | float) else value


def _by_effect(key: Any) -> Any:
    if not isinstance(key, str | dict):
        raise ValueError('must be text, or a table such as { "POST /refunds" = "request_id" }.')
    return {"": key} if isinstance(key, str) else key


def _words(command: Any) -> Any:
    if not isinstance(command, str):
        return command
    words = shlex.split(command)
    if words and "\N{NO-BREAK SPACE}" in words[0]:
        raise ValueError("it has a no-break space, as text from a web page may. Type it anew.")
    if words and re.match(r"\w+=", words[0]):
        raise ValueError(f"no shell runs it, so set {words[0].partition('=')[0]} under `env`.")
    if operator := next((w for w in words if w in ("&&", "||", "|", ";", "&", ">", "<")), None):
        raise ValueError(f"no shell runs it, so \"{operator}\" needs one: sh -c '...'.")
    return words


def _path(text: str) -> str:
    if not re.fullmatch(r"/(?!/)[^\s#\x00-\x1f\x7f]*", text):
        raise ValueError(f'must be a path with no spaces, such as "/orders", not "{text[:80]}".')
    return text


def _send(text: str) -> str:
    method, *path = text.split(maxsplit=1) or [""]
    if not path:
        raise ValueError(f'must be a method and a path, such as "POST /orders", not "{text[:80]}".')
    return f"{choose('method', method, _METHODS)} {_path(path[0].strip())}"


def _url(text: str) -> str:
    parts = urlsplit(text := text.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError('each must look like "http://127.0.0.1:8000".')
    if parts.username is not None or parts.query or parts.fragment:
        raise ValueError("a login or a query does not belong in a URL here. Use `headers`.")
    return text.rstrip("/")


def _expression(text: str) -> str:
    try:
        jmespath.compile(text)
    except (jmespath.exceptions.JMESPathError, RecursionError) as error:
        raise ValueError(f"not a JMESPath expression: {error}") from None
    return text


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(name: str) -> str:
        if not re.fullmatch(pattern, name, re.ASCII):
            raise ValueError(f'"{name[:80]}" cannot be the name of {what}.')
        return name

    return AfterValidator(check)


def _one_of(what: str, choices: Iterable[str]) -> BeforeValidator:
    return BeforeValidator(lambda typed: choose(what, str(typed), choices))


Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[list[str], BeforeValidator(_listed)]
Answers = Annotated[list[JsonValue], BeforeValidator(_listed)]
UrlPath = Annotated[str, AfterValidator(_path)]
Expression = Annotated[str, AfterValidator(_expression)]
Headers = dict[Annotated[str, _matching(r"[\w!#$%&'*+.^`|~-]+", "a header")], Text]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(ge=0, le=3600)]


class _Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        spelled = {choose("key", key, keys): value for key, value in table.items()}
        if len(spelled) < len(table):
            raise ValueError("a key is given twice, in different letter case.")
        return spelled


class Request(_Table):
    model_config = ConfigDict(serialize_by_alias=True)

    send: Annotated[str, AfterValidator(_send)]
    body: JsonValue = Field(None, alias="json")
    form: dict[str, JsonValue] | None = None
    headers: Headers = {}
    question: Expression | None = None
    finished: Expression | None = None
    in_doubt: Expression | None = None
    keep: dict[Annotated[str, _matching(r"[A-Za-z_]\w*", "a placeholder")], Expression] = {}

    @model_validator(mode="after")
    def _fits(self) -> "Request":
        if self.body is not None and self.form is not None:
            raise ValueError("give `json` or `form`, not both.")
        if taken := sorted(self.keep.keys() & {*OF_A_RUN, *OF_AN_ANSWER}):
            raise ValueError(f"{{{taken[0]}}} has a meaning already. Keep it by another name.")
        return self

    def templates(self) -> list[Any]:
        return [self.send, self.body, self.form, self.headers]

    def without_answer(self) -> "Request":
        """Without the fields of its query, body and headers whose whole value is the answer."""
        path, _, query = self.send.partition("?")
        query = "&".join(pair for pair in query.split("&") if not pair.endswith("={answer}"))
        rest = {key: without(part, "answer") for key, part in self.model_dump().items()}
        return Request.model_validate({**rest, "send": f"{path}?{query}" if query else path})

    @functools.cached_property
    def placeholders(self) -> list[str]:
        return list(names(self.templates()))


class Requests(_Table):
    start: Request
    answer: Request
    status: Request
    recover: Request | None = None
    message: Request | None = None

    @model_validator(mode="after")
    def _fits(self) -> "Requests":
        if not (self.status.question and self.status.finished):
            raise ValueError(
                "[requests.status] needs both `question` and `finished`, such as "
                'question = "ticket" and finished = "state == \'done\'".'
            )
        given = {name: request for name, request in self if request}
        kept = [name for request in given.values() for name in request.keep]
        for name, request in given.items():
            more = {"start": [], "answer": [*OF_AN_ANSWER, *kept]}.get(name, kept)
            _check_names(f"[requests.{name}]", request.templates(), [*OF_A_RUN, *more])
        return self


class Service(_Table):
    command: Annotated[list[str], BeforeValidator(_words)] = []
    compose: str = ""
    service: str = ""
    urls: Annotated[list[Annotated[str, AfterValidator(_url)]], BeforeValidator(_listed)] = []
    replicas: Annotated[int, Field(ge=1, le=MOST_REPLICAS)] = 2
    port: Port | None = None
    receiver_port: Port | None = None
    ready: UrlPath = "/"
    env: dict[Annotated[str, _matching(r"[^=\x00]+", "a variable")], Text] = {}
    unconfined: bool = False
    allow_host: Texts = []
    allow_write: Texts = []
    side_by_side: bool | None = None

    protocol: Annotated[_Protocol, _one_of("protocol", get_args(_Protocol))] = "http"
    client: str = ""
    requests: Requests | None = None
    headers: Headers = {}
    assistant: str = "agent"
    answer_by: Annotated[
        Literal["thread", "ticket"], _one_of("answer_by", ("thread", "ticket"))
    ] = "thread"
    path: UrlPath = "/"
    tool: str = ""
    input: dict[str, JsonValue] = {}
    extra: dict[str, JsonValue] = {}

    effect: Texts = []
    answer: Annotated[Answers, Field(min_length=1)] = [True]
    reject: Answers = []
    always: Texts = []
    fires: dict[str, Annotated[int, Field(ge=0)]] = {}
    key: Annotated[dict[str, str], BeforeValidator(_by_effect)] = {}  # "" is for all others
    returns: dict[str, JsonValue] = {}
    model: list[JsonValue] = []

    ready_s: Annotated[Seconds, Field(gt=0)] = 60
    wait_s: Annotated[Seconds, Field(gt=0)] = 20
    recover_s: Seconds = 5
    settle_s: Seconds = 1

    @model_validator(mode="after")
    def _one_way_to_run(self) -> "Service":
        if sum(map(bool, (self.command, self.compose, self.urls))) != 1:
            raise ValueError(
                "give exactly one of `command` (which starts a replica), `compose` (a Compose "
                "file) and `urls` (of replicas that are running)."
            )
        if bool(self.compose) != bool(self.service):
            raise ValueError("`compose` and `service`, the name of the one to test, go together.")
        if self.urls:
            if "replicas" in self.model_fields_set and self.replicas != len(self.urls):
                raise ValueError("with `urls`, each is one replica. Leave out `replicas`.")
            object.__setattr__(self, "replicas", len(self.urls))
        if self.side_by_side and not self.can_run_twice:
            raise ValueError(
                "`side_by_side` needs a `command`, and neither `port` nor `receiver_port`."
            )
        _check_names("`command`", self._command(), OF_A_REPLICA)
        _check_names("`env`", list(self.env.values()), OF_A_REPLICA)
        return self

    @model_validator(mode="after")
    def _one_way_to_talk(self) -> "Service":
        if sum(map(bool, (self.requests, self.client, self.protocol != "http"))) != 1:
            raise ValueError(
                "give exactly one of [requests.start] with its siblings, `client` (a Python "
                f"file) and `protocol` ({', '.join(get_args(_Protocol)[1:])})."
            )
        if self.protocol == "mcp" and not self.tool:
            raise ValueError('name the tool that asks for a confirmation, as in tool = "refund".')
        for key, protocols in _FOR_SOME_PROTOCOLS.items():
            changed = getattr(self, key) != type(self).model_fields[key].default
            # A file for MCP becomes one for A2A by its `protocol` alone.
            if changed and self.protocol not in protocols and (key, self.protocol) != _IGNORED:
                raise ValueError(f"`{key}` is only for the protocol {' or '.join(protocols)}.")
        _check_names("`headers`", self.headers, [])
        _check_names("`input`", self.input, OF_A_RUN)
        _check_names("`extra`", self.extra, OF_A_RUN)
        return self

    @model_validator(mode="after")
    def _has_an_effect(self) -> "Service":
        if not self.effect:
            raise ValueError(
                'name the request that must happen once, such as effect = ["POST /refunds"].'
            )
        for effect in self.key.keys() - {"", *self.effect}:
            raise ValueError(f"`key`: {unknown('effect', effect, self.effect)}")
        return self

    @property
    def can_run_twice(self) -> bool:
        return bool(self.command) and not (self.port or self.receiver_port)

    def key_of(self, effect: str) -> str:
        return self.key.get(effect, self.key.get("", ""))

    def argv(self, values: Values, environ: Mapping[str, str] = os.environ) -> list[str]:
        """Split into words before it is filled in, so that no value can add a word."""
        values = {**values, **self.secrets(environ)}
        return [fill_text(word, values) for word in self._command()]

    def environment(
        self, values: Values, environ: Mapping[str, str] = os.environ
    ) -> dict[str, str]:
        values = {**values, **self.secrets(environ)}
        return {name: fill_text(text, values) for name, text in self.env.items()}

    def uses(self, placeholder: str) -> bool:
        return placeholder in names([self._command(), list(self.env.values())])

    def variables(self, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
        """Those that the file names as `{env.NAME}`. Raises KeyError for one that is not set."""
        requests = [request.templates() for _, request in self.requests or () if request]
        used = names([self._command(), self.env, self.headers, self.input, self.extra, requests])
        wanted = [name.removeprefix(VARIABLE) for name in used if name.startswith(VARIABLE)]
        return {name: environ[name] for name in wanted}

    def secrets(self, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
        """The same, by their placeholders."""
        return {VARIABLE + name: value for name, value in self.variables(environ).items()}

    def _command(self) -> list[str]:
        """`${NAME}` is left for a shell that the command starts."""
        return [re.sub(r"\$\{([A-Za-z_]\w*)\}", r"${{\1}}", word) for word in self.command]


def _check_names(where: str, template: Any, known: Iterable[str]) -> None:
    known = [*known, f"{VARIABLE}NAME"]
    for name in names(template):
        if name not in known and not name.startswith(VARIABLE):
            raise ValueError(
                f"{where}: {unknown('placeholder', name, known)} "
                f"For the braces themselves, write {{{{{name}}}}}."
            )
