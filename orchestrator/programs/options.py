"""From what the user typed, and what their pyproject.toml keeps, to a description."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationError, ValidationInfo

from resumebench.errors import BadInput
from resumebench.orchestrator.programs.description import (
    Description,
    environment_of,
    hosts_of,
    script_of,
)
from resumebench.orchestrator.settings import explain, settings_of
from resumebench.scenarios.receiver.messages import ROUTE
from resumebench.spelling import unknown
from resumebench.toml_file import read_at_most, read_toml

LARGEST_JSON_BYTES = 1_000_000
_REFERENCE = re.compile(r"(.+\.py|\w+(\.\w+)*):\w+(\.\w+)*")
_FACTORY = re.compile(r"([\w./-]+\.py|[A-Za-z_][\w.]*):[A-Za-z_][\w.]*")
_NAMED = re.compile(rf"({ROUTE.pattern}|[\w.:/-]+)=", re.IGNORECASE)
_SINGULAR = {"answers": "answer", "effects": "effect", "rejects": "reject"}
_SINGULAR |= {f"{name}s": name for name in ("stub", "allow_host", "allow_write")}
# What is typed adds to these, so that no option can take an effect off the project's list.
_ADDED = ["effect", "stub", "always", "fires", "returns", "key", "raises", "waive", "env"]
_ADDED += ["allow_host", "allow_write"]
NO_ALLOW_PROGRAM = (
    "allow_program is gone, since the kernel now confines the programs that your code starts. "
    "Remove it, and give allow_host and allow_write for what such a program may reach and write."
)


def _as_json(value: Any, info: ValidationInfo) -> str:
    """A TOML value stands for itself. Text is read as on the command line, if it can be."""
    if isinstance(value, str):
        if value.startswith("@"):
            return f"@{Path(str(info.context), value[1:])}"
        if value.lstrip().startswith(("{", "[", '"')) or value in ("true", "false", "null"):
            return value
        if info.field_name == "returns" and (_NAMED.match(value) or _is_a_factory(value, info)):
            return value
    return json.dumps(value, default=str)


def _is_a_factory(text: str, info: ValidationInfo) -> bool:
    """Other text that has a colon is a value."""
    module = text.rpartition(":")[0].removesuffix(".py").replace(".", "/")
    return bool(_FACTORY.fullmatch(text)) and Path(str(info.context), f"{module}.py").is_file()


def _as_path(text: str, info: ValidationInfo) -> str:
    path = Path(str(info.context), text)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _as_reference(text: str, info: ValidationInfo) -> str:
    is_file = re.search(r"\.(py|json)(:|$)", text) and not ROUTE.match(_route(text))
    return _as_path(text, info) if is_file else text


def _as_settings(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in value.items()]
    return value if isinstance(value, list) else [value]


# How a value of [tool.resumebench] becomes an option. The context is the file's folder.
_Json = Annotated[str, BeforeValidator(_as_json)]
_Path = Annotated[str, AfterValidator(_as_path)]
_Reference = Annotated[str, AfterValidator(_as_reference)]
_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_TABLE = BeforeValidator(lambda v: settings_of(list(map(str, v))) if isinstance(v, list) else v)
_PAIRS = BeforeValidator(lambda v: [f"{k}={v[k]}" for k in v] if isinstance(v, dict) else v)


@dataclass(frozen=True)
class Options:
    """As on the command line: JSON is text, and an option that is not given is empty."""

    target: _Reference = ""
    input: Annotated[Sequence[_Json], BeforeValidator(lambda value: [value])] = ()
    # For pyproject.toml, where one input may itself be a list.
    inputs: Annotated[Sequence[_Json], _ONE_OR_MORE] = ()
    answer: Annotated[Sequence[_Json], _ONE_OR_MORE] = ()
    effect: Annotated[Sequence[_Reference], _ONE_OR_MORE] = ()
    stub: Annotated[Sequence[_Reference], _ONE_OR_MORE] = ()
    returns: Annotated[Sequence[_Json], _ONE_OR_MORE] = ()
    key: Annotated[Sequence[str], _ONE_OR_MORE, _PAIRS] = ()
    config: _Json = ""
    context: _Json = ""
    env: Annotated[Sequence[str], BeforeValidator(_as_settings)] = ()
    model: _Json = ""
    keep_saver: bool = False
    offline: bool = False  # confined, whatever else says `unconfined`
    unconfined: bool = False
    allow_host: Annotated[Sequence[str], _ONE_OR_MORE] = ()
    allow_write: Annotated[Sequence[_Path], _ONE_OR_MORE] = ()
    set: Annotated[Mapping[str, Any], _TABLE] = field(default_factory=dict)
    python: _Path = ""
    hosts: _Path = ""
    junit: _Path = ""
    markdown: _Path = ""
    reject: Annotated[Sequence[_Json], _ONE_OR_MORE] = ()
    always: Annotated[Sequence[str], _ONE_OR_MORE] = ()
    fires: Annotated[Sequence[str], _ONE_OR_MORE, _PAIRS] = ()
    raises: Annotated[Sequence[_Reference], _ONE_OR_MORE] = ()
    explore: Annotated[str, BeforeValidator(str)] = ""
    waive: Annotated[Sequence[str], _ONE_OR_MORE] = ()
    accept: _Path = ""


def with_kept(given: Options) -> Options:
    """What is typed adds to the project's lists, and replaces its other options."""
    kept = kept_for(given.target)
    typed = {f.name: value for f in fields(given) if (value := getattr(given, f.name))}
    typed |= {name: [*getattr(kept, name), *typed[name]] for name in _ADDED if name in typed}
    typed["set"] = {**kept.set, **given.set}
    if given.input or given.inputs:
        typed |= {"input": given.input, "inputs": given.inputs}
    if given.unconfined:
        typed["offline"] = given.offline
    return replace(kept, **typed)


def kept_for(target: str) -> Options:
    """The nearest [tool.resumebench] above the workflow, or else above here."""
    named = Path(target.rpartition(":")[0] or target or "langgraph.json").resolve()
    for folder in (*named.parents, Path.cwd(), *Path.cwd().parents):
        if (path := folder / "pyproject.toml").is_file():
            tools = read_toml(path).get("tool")
            if isinstance(tools, dict) and "resumebench" in tools:
                return _kept(tools["resumebench"], path)
    return Options()


def _kept(table: Any, path: Path) -> Options:
    where = f"{path}, [tool.resumebench]"
    if not isinstance(table, dict):
        raise BadInput(f"{where}: this must be a table.")
    spelled = {key: _SINGULAR.get(name := key.replace("-", "_"), name) for key in table}
    for name, count in Counter(spelled.values()).items():
        if count > 1:
            twins = " and ".join(f'"{key}"' for key in table if spelled[key] == name)
            raise BadInput(f"{where}: {twins} are the same key. Keep one, with all the values.")
    table = {spelled[key]: value for key, value in table.items()}
    if table.keys() & {"allow_program", "allow_programs"}:
        raise BadInput(f"{where}: {NO_ALLOW_PROGRAM}")
    names = [option.name for option in fields(Options)]
    if strange := [key for key in table if key not in names]:
        raise BadInput(f"{where}: {unknown('key', strange[0], names)}")
    try:
        return TypeAdapter(Options).validate_python(table, context=path.parent)
    except ValidationError as error:
        raise BadInput(f"{where}: {explain(error)[1]}") from None


def describe(options: Options) -> Description:
    target, root = _target(options.target)
    effects = _effects(options.effect)
    stubs = _stubs(options.stub, effects)
    first, *more = [_json("--input", text) for text in [*options.input, *options.inputs] or ["{}"]]
    keys = dict(_key(text, effects) for text in options.key)
    config = _json("--config", options.config or "null")
    if not isinstance(config, dict | None) or "thread_id" in (config or {}):
        raise BadInput("--config is a JSON object of `configurable` values, without a thread_id.")
    described = Description(
        target=target,
        root=root,
        input=first,
        more_inputs=more,
        answers=[_json("--answer", text) for text in options.answer or ["true"]],
        effects=effects,
        stubs=stubs,
        **_returned(options.returns, effects | stubs),
        model=script_of(_json("--model", options.model)) if options.model else None,
        env=environment_of(options.env, bool(options.model)),
        keep_saver=options.keep_saver,
        unconfined=options.unconfined and not options.offline,
        allow_hosts=hosts_of(options.allow_host),
        allow_writes=[str(Path(path).resolve()) for path in options.allow_write],
        key=keys.pop("", ""),
        effect_keys=keys,
        config=config,
        context=_json("--context", options.context or "null"),
        rejects=[_json("--reject", text) for text in options.reject],
        always=[_name_of(text, effects) for text in options.always],
        fires=dict(_due(text, effects) for text in options.fires),
        raises=list(dict.fromkeys(map(_error_class, options.raises))),
        waived=list(dict.fromkeys(options.waive)),
        python=options.python,
        defaults=dict(options.set),
    )
    described.remember_secrets()
    return described


def _target(text: str) -> tuple[str, str]:
    """FILE.py:NAME or MODULE:NAME, and the project's folder if a langgraph.json names it."""
    if not text and Path("langgraph.json").is_file():
        text = "langgraph.json"
    if not text:
        raise BadInput("Name the workflow, as in: resumebench check app.py:graph")
    file, _, name = text.partition(".json:")
    root = ""
    if name or text.endswith(".json"):
        listing = Path(f"{file}.json" if name else text)
        text, root = _listed(listing, name), str(listing.parent)
    if not _REFERENCE.fullmatch(text):
        raise BadInput(
            f'"{text[:200]}": name a graph as FILE.py:NAME, such as app.py:graph; or a file that '
            "has the functions start, answer and status."
        )
    entry = text.rpartition(":")[0]
    if entry.endswith(".py") and not Path(entry).is_file():
        raise BadInput(f"{entry}: no such file.")
    return text, root


def _listed(listing: Path, name: str) -> str:
    content = _json(str(listing), f"@{listing}")
    graphs = content.get("graphs") if isinstance(content, dict) else None
    if not isinstance(graphs, dict) or not graphs:
        raise BadInput(f'{listing} lists no "graphs".')
    if not name and len(graphs) > 1:
        raise BadInput(f"{listing} has several graphs: {', '.join(graphs)}. Write {listing}:NAME.")
    if (name := name or next(iter(graphs))) not in graphs:
        raise BadInput(f"{listing}: {unknown('graph', name, graphs)}")
    path = str(graphs[name].get("path") if isinstance(graphs[name], dict) else graphs[name])
    return str(listing.parent / path) if ".py:" in path else path


def _effects(references: Sequence[str]) -> dict[str, str]:
    """By the name that results use: the function's own, unless two share it."""
    spellings = {_as_module(r): r for r in map(_route, reversed(references))}
    references = [spellings[name] for name in dict.fromkeys(map(_as_module, references))]
    for reference in references:
        if not (_REFERENCE.fullmatch(reference) or ROUTE.fullmatch(reference)):
            raise BadInput(
                f'--effect "{reference[:200]}": write MODULE:FUNCTION, such as payments:charge or '
                'payments:Client.charge; or a method and a path, such as "POST /refunds".'
            )
    short = {r: r if ROUTE.match(r) else r.rpartition(":")[2] for r in references}
    shared = Counter(short.values())
    return {r if shared[name] > 1 else name: r for r, name in short.items()}


def _stubs(references: Sequence[str], effects: Mapping[str, str]) -> dict[str, str]:
    """Named like effects. What is both stays an effect."""
    for reference in (r for r in references if not _REFERENCE.fullmatch(r)):
        raise BadInput(f'--stub "{reference[:200]}": write MODULE:FUNCTION, such as crm:look_up.')
    named = _effects(
        [r for r in references if _as_module(r) not in map(_as_module, effects.values())]
    )
    return {reference if name in effects else name: reference for name, reference in named.items()}


def _as_module(reference: str) -> str:
    """The same for bank.py:pay and bank:pay."""
    file, is_file, name = (reference := _route(reference)).partition(".py:")
    return f"{'.'.join(Path(file).parts)}:{name}" if is_file else reference


def _key(text: str, effects: Mapping[str, str]) -> tuple[str, str]:
    """The effect, or "" for all others, and its argument."""
    effect, _, argument = text.rpartition("=")
    if effect and (effect := _name_of(effect, effects)) not in effects:
        raise BadInput(f"--key: {unknown('effect', effect, effects)}")
    return effect, argument.strip()


def _route(text: str) -> str:
    """Spells a route the standard way, and leaves any other text."""
    return re.sub(r"^([a-zA-Z]+)\s+/", lambda found: f"{found[1].upper()} /", text.strip())


def _returned(texts: Sequence[str], effects: Mapping[str, str]) -> dict[str, Any]:
    """Any route can be given a reply, whether or not it is an effect."""
    found: dict[str, dict[str, Any]] = {"returns": {}, "factories": {}, "statuses": {}}
    names = {**{r: name for name, r in effects.items()}, **{name: name for name in effects}}
    for text in texts:
        name, value = "", text
        if named := _NAMED.match(text):
            name, value = _route(named[1]), text[named.end() :]
            if name not in names and not ROUTE.match(name):
                raise BadInput(f"--returns: {unknown('effect', name, effects)}")
            name = names.get(name, name)
        for earlier in found.values():
            earlier.pop(name, None)
        if ROUTE.match(name) and (status := re.match(r"([2-5]\d\d) +(?=\S)", value)):
            found["statuses"][name], value = int(status[1]), value[status.end() :]
        if _FACTORY.fullmatch(value):
            found["factories"][name] = value
        else:
            found["returns"][name] = _json("--returns", value)
    return found


def _name_of(typed: str, effects: Mapping[str, str]) -> str:
    """Any other name may be a marker's, which only a plain run shows."""
    return next((name for name, given in effects.items() if given == _route(typed)), _route(typed))


def _due(text: str, effects: Mapping[str, str]) -> tuple[str, int]:
    if not (named := re.fullmatch(r"(.+)=\s*([0-9]{1,4})\s*", text)):
        raise BadInput(f'--fires "{text[:200]}": write EFFECT=N, such as charge=1, up to 9999.')
    return _name_of(named[1], effects), int(named[2])


def _error_class(text: str) -> str:
    if not _REFERENCE.fullmatch(reference := text if ":" in text else f"builtins:{text}"):
        raise BadInput(f'--raises "{text[:200]}": write MODULE:CLASS, such as httpx:ReadTimeout.')
    return reference


def _json(option: str, text: str) -> Any:
    """JSON, or @FILE for a file of it."""
    content = read_at_most(Path(text[1:]), LARGEST_JSON_BYTES + 1) if text[:1] == "@" else text
    if len(content) > LARGEST_JSON_BYTES:
        raise BadInput(f"{option}: larger than the limit of {LARGEST_JSON_BYTES:,} bytes.")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{option} is not valid JSON: {error}. Text needs double quotes, which a shell needs "
            """quoted in turn: '"yes"' or '{"amount": 40}'. True is written true."""
        ) from None
