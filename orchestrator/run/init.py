"""`resumebench init`: tries a program, and writes a check's options from what that shows."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomllib

from resumebench.errors import BadInput
from resumebench.hosts.fleet import read_hosts
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.orchestrator.plan.check import scenario_of
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.functions import source
from resumebench.orchestrator.programs.functions.outline import outline_of, script_for
from resumebench.orchestrator.programs.graph.finding import graphs_in
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.programs.plain_noes import no_for
from resumebench.orchestrator.programs.survey import REASONS, Surveyed, survey
from resumebench.orchestrator.programs.table import sort_of
from resumebench.secrets import redact
from resumebench.toml_file import read_toml

_FILE, _OUTLINE = Path("pyproject.toml"), Path("check_approvals.py")
_IN_THE_FOLDER = "DATA={folder}"
_LONGEST_COMMENT = 110
_MOST_RUNS = 6


def init(options: Options) -> list[str]:
    """Returns the lines to show."""
    tools = read_toml(_FILE).get("tool", {}) if _FILE.exists() else {}
    if isinstance(tools, dict) and "resumebench" in tools:
        raise BadInput(f"{_FILE} has [tool.resumebench] already. Edit it, or remove it first.")
    targets = [options.target] if options.target else source.files_of_functions(Path.cwd())
    is_plain_file = options.target.endswith(".py") and not sort_of(targets[0]).target_in(targets[0])
    if not targets or (is_plain_file and Path(options.target).is_file()):
        imported = source.imported_by(Path.cwd())
        framework = source.framework_among(imported)
        uses_langgraph = any(name.startswith(("langgraph", "langchain.")) for name in imported)
        graphs = [] if framework and not uses_langgraph else graphs_in(Path.cwd())
        targets = [graph for graph in graphs if graph.startswith(options.target)]
        if not targets and framework not in ("", "langgraph"):
            return _write_outline(framework, any(n.startswith("resumegate") for n in imported))
    if not targets:
        raise BadInput(
            "No graph was found here. Name it, as in: resumebench init app.py:graph. For another "
            "framework, write a file with the functions start, answer and status."
        )
    others = [f"Other targets here: {', '.join(targets[1:9])}."] if targets[1:] else []
    options = _with_a_folder(replace(options, target=targets[0]))
    described, found = _survey(options)
    if not found.questions:
        raise BadInput(redact("\n".join([*_why_nothing_was_asked(options, found), *others])))
    lines = list(_lines(options, described, found))
    table = "\n".join(["[tool.resumebench]", *map(_without_secrets, lines), ""])
    _append(table)
    advice = [*_left_out(options, described, lines), *_advice(options, found), *others]
    return [f"Added to {_FILE}:", "", table, *advice]


def _write_outline(framework: str, gated: bool) -> list[str]:
    try:
        with _OUTLINE.open("x", encoding="utf-8") as file:
            file.write(outline_of(framework, gated))
    except FileExistsError:
        raise BadInput(
            f"{_OUTLINE} exists, and is never overwritten. Give it the functions start, answer and "
            "status, or remove it to get an outline of them."
        ) from None
    except OSError as error:
        raise BadInput(f"{_OUTLINE} cannot be written ({error.strerror}).") from None
    trial = ["check", str(_OUTLINE), "--effect", f"{_OUTLINE.stem}:pay", "--env", _IN_THE_FOLDER]
    trial += ["--model", json.dumps(script)] if (script := script_for(framework)) else []
    return [
        f"Wrote {_OUTLINE}: the functions start, answer and status for {framework}, around a "
        "made-up refund.",
        "Put your own agent and store in its place, and run `resumebench init` again.",
        f"To try the outline as it is: resumebench {shlex.join(trial)}",
    ]


def _with_a_folder(options: Options) -> Options:
    """The outlines read the variable DATA."""
    file, named = Path(options.target), {setting.partition("=")[0] for setting in options.env}
    reads_it = file.suffix == ".py" and file.is_file() and b'environ["DATA"]' in file.read_bytes()
    if reads_it and "DATA" not in named:
        return replace(options, env=[*options.env, _IN_THE_FOLDER])
    return options


def _survey(options: Options) -> tuple[Description, Surveyed]:
    """A call that the kernel stops hides the rest of the run, so the next run has it replaced."""
    tried, stopped = replace(options, model=options.model or '["Done."]'), []
    with open_passing_lab(read_hosts(None, options.python)) as lab:
        for _ in range(_MOST_RUNS):
            (cell,) = scenario_of(tried).cells
            assert cell.program.description
            described = cell.program.description
            answers = described.answers if options.answer else []
            found = survey(lab, cell.arm(), bool(options.input), answers, not options.model)
            effects, stubs = found.stopped(), found.stubs()
            stopped += [c for c in found.candidates if c.reference in (*effects, *stubs)]
            if not (effects or stubs):
                break
            tried = replace(tried, effect=[*tried.effect, *effects], stub=[*tried.stub, *stubs])
    named = {*described.effects.values(), *described.stubs.values()}
    named |= {candidate.reference for candidate in stopped}
    rest = [candidate for candidate in found.candidates if candidate.reference not in named]
    dealt_with = {line for candidate in stopped for line in candidate.lines}
    contacts = [contact for contact in found.contacts if contact.line not in dealt_with]
    return described, found.model_copy(
        update={"candidates": [*stopped, *rest], "contacts": contacts}
    )


def _why_nothing_was_asked(options: Options, found: Surveyed) -> Iterator[str]:
    how = f"failed before its first question.\n{found.failure}" if found.failure else "ended."
    yield f"{options.target} asked nothing on the input {json.dumps(found.input)[:300]}: it {how}"
    yield from found.notes()
    if found.script:
        yield f"Its model said: {_script(found)}"
    for stub in found.stubs():
        yield (
            f"{stub} reached for the network, so it was replaced and returned None. If it only "
            f"reads, give it a value: --stub {stub} --returns '{stub.rpartition(':')[2]}=JSON'."
        )
    advice = "Give it an --input, or a --model, that leads to a question."
    for candidate in found.likeliest()[:1]:
        advice += f" If it stopped at an effect, add --effect {candidate.reference}."
    yield advice


def _lines(options: Options, described: Description, found: Surveyed) -> Iterator[str]:
    yield f"target = {_text(options.target)}"
    if options.python:
        yield f"python = {_text(options.python)}"
    inputs = [
        _text(typed) if typed.startswith("@") else _json(value)
        for typed, value in zip(
            options.input, [described.input, *described.more_inputs], strict=False
        )
    ]
    if inputs[1:]:
        yield f"inputs = [{', '.join(inputs)}]"
    elif inputs or found.input:
        yield f"input = {inputs[0] if inputs else _json(found.input)}"
    names = [setting.partition("=")[0] for setting in options.env]
    env = [n if n in described.secret_env else f"{n}={described.env[n]}" for n in names]
    for key, values in (("env", env), ("allow_host", options.allow_host)):
        if values:
            yield f"{key} = [{', '.join(map(_text, dict.fromkeys(values)))}]"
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
    if noes := described.rejects or _noes(found):
        yield f"reject = [{', '.join(map(_json, noes))}]"
    yield from _calls(options, found)
    if options.returns:
        yield f"returns = [{', '.join(map(_text, options.returns))}]"


def _calls(options: Options, found: Surveyed) -> Iterator[str]:
    yield "effect = ["
    yield from (f"    {_text(effect)}," for effect in options.effect)
    for candidate in (c for c in found.candidates if c.reference not in found.stubs()):
        off = "" if candidate in found.likeliest() else "# "
        yield f"    {off}{_text(candidate.reference)},  # {REASONS[candidate.reason]}"
    yield "]"
    if options.stub or found.stubs():
        yield "stub = ["
        yield from (f"    {_text(stub)}," for stub in options.stub)
        yield from (f"    {_text(stub)},  # {REASONS['reads']}" for stub in found.stubs())
        yield "]"


def _noes(found: Surveyed) -> list[Any]:
    """Empty unless every question has a plain one."""
    noes = [no_for(question.answer) for question in found.questions]
    return noes if all(no is not None for no in noes) else []


def _without_secrets(line: str) -> str:
    return line if redact(line) == line else f"# {redact(line).strip()}"


def _left_out(options: Options, described: Description, lines: Sequence[str]) -> Iterator[str]:
    typed = (setting.partition("=")[0] for setting in options.env if "=" in setting)
    if names := [name for name in typed if name in described.secret_env]:
        yield (
            f"Only the name of {', '.join(names)} was written, since a value may be secret. "
            "Export it before a check, or write NAME=VALUE there."
        )
    if any(redact(line) != line for line in lines):
        yield (
            "A line that seems to hold a secret was written as a comment, without it. Put its "
            'JSON in a file that is not committed, and give that as "@FILE".'
        )


def _advice(options: Options, found: Surveyed) -> Iterator[str]:
    yield from found.notes()
    if found.failure:
        lines = redact(found.failure).splitlines()
        error = next((line for line in lines if not line.startswith((" ", "Traceback"))), "")
        yield f"The run stopped at an error, so later questions and effects are missing: {error}"
        if "NoneType" in error:
            yield "A replaced call returns None, unless `returns` gives it a value."
    if not (options.reject or _noes(found)):
        yield "No answer plainly means no. Add it as `reject`, or the check cannot pass."
    if found.stubs():
        yield "A `stub` is replaced and not counted. Move one that changes anything to `effect`."
    if not (found.likeliest() or options.effect):
        yield (
            "No effect was seen. Does the answer mean yes? If the function that asks pays too, "
            'point its client at the receiver, and name the request: effect = ["POST /path"].'
        )
    yield "Make sure that `effect` has every call that must not happen. Then: resumebench check"


def _script(found: Surveyed) -> str:
    """Without the tools that are no effect, which a check would run on made-up arguments."""
    tools = (c for c in found.candidates if c.reason.endswith("tool"))
    unnamed = {c.reference.rpartition(":")[2] for c in tools if c not in found.likeliest()}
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
