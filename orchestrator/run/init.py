"""`resumebench init`: runs a workflow once, offline, and writes a check's options from that."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomllib

from resumebench.errors import BadInput
from resumebench.hosts.fleet import read_hosts
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.orchestrator.plan.check import scenario_of
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.graph.finding import graphs_in
from resumebench.orchestrator.programs.graph.survey import REASONS, Surveyed, survey
from resumebench.orchestrator.programs.options import Options
from resumebench.secrets import redact
from resumebench.toml_file import read_toml

_FILE = Path("pyproject.toml")
_LONGEST_COMMENT = 110


@dataclass(frozen=True)
class Initialised:
    table: str
    advice: Sequence[str]


def init(options: Options) -> Initialised:
    tools = read_toml(_FILE).get("tool", {}) if _FILE.exists() else {}
    if isinstance(tools, dict) and "resumebench" in tools:
        raise BadInput(f"{_FILE} has [tool.resumebench] already. Edit it, or remove it first.")
    if not (targets := [options.target] if options.target else graphs_in(Path.cwd())):
        raise BadInput("No graph was found here. Name it, as in: resumebench init app.py:graph")
    options = replace(options, target=targets[0], offline=True)
    (cell,) = scenario_of(replace(options, model=options.model or '["Done."]')).cells
    described = cell.program.description
    assert described
    with open_passing_lab(read_hosts(None, options.python)) as lab:
        answers = described.answers if options.answer else []
        found = survey(lab, cell.arm(), bool(options.input), answers, improvise=not options.model)
    others = [f"Other graphs here: {', '.join(targets[1:9])}."] if targets[1:] else []
    if not found.questions:
        how = f"failed before its first question.\n{found.failure}" if found.failure else "ended."
        advice = "Give it an --input, or a --model, that leads to an interrupt()."
        for candidate in found.likeliest()[:1]:
            advice += f" If it stopped at an effect, add --effect {candidate.reference}."
        head = f"{options.target} asked nothing on the input {json.dumps(found.input)[:300]}: it"
        said = [f"Its model said: {_script(found)}"] if found.script else []
        raise BadInput(redact("\n".join([f"{head} {how}", *found.notes(), *said, advice, *others])))
    table = "\n".join(["[tool.resumebench]", *_lines(options, described, found), ""])
    _append(table)
    return Initialised(table, [*_left_out(described), *_advice(options, found), *others])


def _lines(options: Options, described: Description, found: Surveyed) -> Iterator[str]:
    yield f"target = {_text(options.target)}"
    yield "offline = true"
    if options.python:
        yield f"python = {_text(options.python)}"
    if options.input and options.input[0].startswith("@"):
        yield f"input = {_text(options.input[0])}"
    else:
        yield f"input = {_json(described.input if options.input else found.input)}"
    if env := [
        setting for setting in options.env if setting.partition("=")[0] not in described.secret_env
    ]:
        yield f"env = [{', '.join(map(_text, env))}]"
    if options.model:
        yield f"model = {_text(options.model)}"
    elif found.script:
        yield "# Made up from the tools and forms that the model was offered."
        yield f"model = {_text(_script(found))}"
    yield "answer = ["
    for question in found.questions:
        yield f"    {_comment(f'{question.node} asks: {question.text}')}"
        yield f"    {_json(question.answer)},"
    yield "]"
    yield "effect = ["
    yield from (f"    {_text(effect)}," for effect in options.effect)
    for candidate in found.candidates:
        off = "" if candidate in found.likeliest() else "# "
        yield f"    {off}{_text(candidate.reference)},  # {REASONS[candidate.reason]}"
    yield "]"


def _left_out(described: Description) -> Iterator[str]:
    if secrets := described.secret_env:
        yield f"Not written, as it may be secret: {', '.join(secrets)}. Export it, or give --env."


def _advice(options: Options, found: Surveyed) -> Iterator[str]:
    yield from found.notes()
    if found.failure:
        lines = redact(found.failure).splitlines()
        error = next((line for line in lines if not line.startswith((" ", "Traceback"))), "")
        yield f"The run stopped at an error, so later questions and effects are missing: {error}"
    if not (found.likeliest() or options.effect):
        yield (
            "No effect was seen. Does the answer mean yes? If the node that asks pays too, point "
            'its client at the receiver, and name the request: effect = ["POST /path"].'
        )
    yield "Make sure that `effect` has every call that must not happen. Then: resumebench check"


def _script(found: Surveyed) -> str:
    """Without the tools that are no effect, which a check would run on made-up arguments."""
    unnamed = {
        c.reference.rpartition(":")[2] for c in found.candidates if c not in found.likeliest()
    }
    lines = [
        {**line, "tool_calls": [c for c in line["tool_calls"] if c["name"] not in unnamed]}
        for line, *_ in found.script
    ]
    return json.dumps([_short(line) for line in lines if any(line.values())], ensure_ascii=False)


def _short(line: Mapping[str, Any]) -> Any:
    said = {key: value for key, value in line.items() if value}
    return line["content"] if said.keys() == {"content"} else said


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if isinstance(value, int | float) else _text(text)


def _text(text: str) -> str:
    literal = '"' in text and "'" not in text and text.isprintable()
    return f"'{text}'" if literal else json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    shown = "".join(letter if letter.isprintable() else " " for letter in redact(text))
    return "# " + shown[:_LONGEST_COMMENT] + "..." * (len(shown) > _LONGEST_COMMENT)


def _append(table: str) -> None:
    before = _FILE.read_text(encoding="utf-8-sig") if _FILE.exists() else ""
    added = "\n" * (len(before[-2:]) - before[-2:].count("\n")) + table
    try:
        tomllib.loads(before + added)
        with _FILE.open("a", encoding="utf-8") as file:
            file.write(added)
    except (OSError, ValueError) as error:
        raise BadInput(f"{_FILE} cannot take this ({error}). Add it by hand:\n{table}") from None
