"""`resumebench.check`: the check as a function, for pytest."""

import inspect
import json
import os
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from resumebench.analysis.kinds.check import exports
from resumebench.analysis.kinds.check.findings import Finding, as_text
from resumebench.analysis.kinds.check.verdict import JudgedCheck
from resumebench.analysis.outputs import replace_file
from resumebench.analysis.run import read_manifest
from resumebench.errors import BadInput
from resumebench.hosts.fleet import read_hosts
from resumebench.orchestrator.plan.check import scenario_of
from resumebench.orchestrator.programs.options import NO_ALLOW_PROGRAM, Options
from resumebench.orchestrator.programs.restoring import to_type_again
from resumebench.orchestrator.programs.table import sort_of
from resumebench.orchestrator.run.accepting import accepted_for, name_of
from resumebench.orchestrator.run.exit_status import exit_status
from resumebench.orchestrator.run.folder import RunFolder
from resumebench.orchestrator.run.runner import Result, Settings, Watcher, derive, record
from resumebench.secrets import redact

JUNIT, MARKDOWN = "junit.xml", "summary.md"

_Path = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Checked:
    """The result of a check. It is true if the check passed, and prints as its findings."""

    folder: Path
    summary: dict[str, Any]
    exit_status: int
    failures: tuple[str, ...] = ()
    replay_options: str = ""

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def findings(self) -> list[dict[str, Any]]:
        return list(self.summary["findings"])

    @property
    def unconfined(self) -> bool:
        return bool(self.summary["unconfined"])

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        findings = [as_text(Finding(**f), self.folder, self.replay_options) for f in self.findings]
        gaps = ["\n- ".join(["Not tested:", *self.summary.get("not_tested", ())])] if self else []
        warnings = [f"Warning: {text}" for text in self.summary["warnings"]]
        return "\n\n".join([self.summary["finding"], *warnings, *findings, *self.failures, *gaps])


def check(
    target: str = "",
    *,
    input: Any = None,
    inputs: Sequence[Any] = (),
    answers: Sequence[Any] = (),
    effects: Sequence[str] = (),
    stubs: Sequence[str] = (),
    rejects: Sequence[Any] = (),
    always: Sequence[str] = (),
    fires: Mapping[str, int] | None = None,
    raises: Sequence[str] = (),
    returns: Mapping[str, Any] | None = None,
    key: str | Mapping[str, str] = "",
    waive: Sequence[str] = (),
    accept: _Path = "",
    config: Mapping[str, Any] | None = None,
    context: Any = None,
    env: Mapping[str, str] | None = None,
    model: Sequence[Any] | None = None,
    keep_saver: bool = False,
    offline: bool = False,
    unconfined: bool = False,
    allow_hosts: Sequence[str] = (),
    allow_writes: Sequence[_Path] = (),
    explore: str | float | timedelta | None = None,
    python: _Path = "",
    hosts: _Path = "",
    dsn: str | None = None,
    out: _Path | None = None,
    **keys: Any,
) -> Checked:
    """Check a workflow as `resumebench check` does. `keys` are those of its --set.

    What is left out comes from [tool.resumebench]. Without `out`, the run folder is a temporary
    one. Raises `BadInput` where the command would exit with 2.
    """
    if "allow_programs" in keys:
        raise BadInput(NO_ALLOW_PROGRAM)
    for name, given in (("answers", answers), ("rejects", rejects)):
        if isinstance(given, str) or not isinstance(given, Sequence):
            raise BadInput(f"{name} is a list with one answer for each question, such as [True].")

    def text(value: Any) -> str:
        return "" if value is None else json.dumps(value)

    options = Options(
        target=target,
        input=[text(one) for one in [input, *inputs] if one is not None],
        answer=[json.dumps(answer) for answer in answers],
        effect=[effects] if isinstance(effects, str) else effects,
        returns=[_returned(name, value) for name, value in (returns or {}).items()],
        stub=[stubs] if isinstance(stubs, str) else stubs,
        key=[key] * bool(key) if isinstance(key, str) else [f"{k}={v}" for k, v in key.items()],
        waive=[waive] if isinstance(waive, str) else waive,
        accept=os.fspath(accept),
        config=text(config),
        context=text(context),
        env=[f"{name}={value}" for name, value in (env or {}).items()],
        model=text(model),
        keep_saver=keep_saver,
        offline=offline,
        unconfined=unconfined,
        allow_host=[allow_hosts] if isinstance(allow_hosts, str) else allow_hosts,
        allow_write=[allow_writes]
        if isinstance(allow_writes, str)
        else list(map(str, allow_writes)),
        set=keys,
        python=os.fspath(python),
        hosts=os.fspath(hosts),
        reject=[json.dumps(answer) for answer in rejects],
        always=[always] if isinstance(always, str) else always,
        fires=[f"{name}={count}" for name, count in (fires or {}).items()],
        raises=[raises] if isinstance(raises, str) else raises,
        explore=_duration(explore),
    )
    folder = Path(out or tempfile.mkdtemp(prefix="resumebench-check-"))
    try:
        result = run_check(options, folder, dsn)
    except BadInput as error:
        raise BadInput(redact(str(error))) from None
    options = sort_of(target).complete(options)
    status = int(exit_status(result, strict=True))
    summary = result.summary.as_json()
    return Checked(result.folder, summary, status, result.failures, replay_options(options))


def replay_options(options: Options) -> str:
    """What `resumebench replay` needs in order to run a probe where the check did."""
    place = {"--python": options.python, "--hosts": options.hosts}
    return "".join(f" {flag} {shlex.quote(value)}" for flag, value in place.items() if value)


def _duration(given: str | float | timedelta | None) -> str:
    """As --explore would have it."""
    if isinstance(given, timedelta):
        return str(given.total_seconds())
    return "" if given is None else str(given)


def _returned(name: str, value: Any) -> str:
    """As --returns would have it. A route's reply may be a pair of status and body."""
    if " /" in name and isinstance(value, tuple):
        status, value = value
        return _returned(name, value).replace("=", f"={status} ", 1)
    if not callable(value):
        return f"{name}={json.dumps(value)}"
    if "<" in value.__qualname__:
        raise BadInput(f"returns: the factory for {name} must be defined at the top of a module.")
    return f"{name}={inspect.getfile(value)}:{value.__qualname__}"


def run_check(
    typed: Options, out: Path | None, dsn: str | None, watcher: Watcher | None = None
) -> Result:
    options, watcher = sort_of(typed.target).complete(typed), watcher or Watcher()
    scenario = scenario_of(options)
    described = scenario.cells[0].program.description
    assert described
    accepted = accepted_for(described.target, options.accept)
    hosts = read_hosts(Path(options.hosts) if options.hosts else None, options.python)
    if out and out.is_dir() and any(out.iterdir()):
        raise BadInput(f"{out} already exists, and is never overwritten. Choose another --out.")
    folder, failures = record(scenario, Settings(out, hosts, dsn), watcher)
    RunFolder(folder, read_manifest(folder)).amend(
        checked=name_of(described.target),
        accepted=accepted,
        replay_with=list(dict.fromkeys(to_type_again(typed, described))),
    )
    watcher.status("writing the report")
    result = Result(folder, derive(folder), tuple(map(redact, failures)))
    assert isinstance(result.summary, JudgedCheck)
    junit = exports.junit(result.summary, result.folder, result.failures, replay_options(options))
    markdown = exports.markdown(result.summary, result.folder, replay_options(options))
    for text, name, copy in ((junit, JUNIT, options.junit), (markdown, MARKDOWN, options.markdown)):
        replace_file(result.folder / name, text)
        try:
            if copy:
                Path(copy).parent.mkdir(parents=True, exist_ok=True)
                Path(copy).write_text(text, encoding="utf-8", errors="replace")
        except OSError as error:
            raise BadInput(
                f"{copy}: cannot be written ({error.strerror}). It is in {result.folder / name}."
            ) from None
    return result
