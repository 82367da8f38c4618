"""`resumebench.run` and `resumebench.load`: experiments from Python."""

import os
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from resumebench.analysis import tidy
from resumebench.analysis.report.chapter import sections_of
from resumebench.analysis.report.pages import figure_data
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.run import MANIFEST, UnreadableRun, read_run
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.fleet import read_hosts
from resumebench.orchestrator.cli import terminal
from resumebench.orchestrator.plan.scenario import bundled_hosts, scenario_with
from resumebench.orchestrator.run.folder import judging
from resumebench.orchestrator.run.runner import Settings, Watcher, run_scenario
from resumebench.orchestrator.run.spreading import parse_shard
from resumebench.secrets import redact

_Path = str | os.PathLike[str]


class Run:
    """The results of an experiment, from `run` or `load`. It prints as its conclusion."""

    def __init__(self, folder: Path, summary: Summary[Row]) -> None:
        self.folder = folder
        self._summary = summary

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A row for each combination of keys, with its verdict and its measurements."""
        return tidy.cells(self._summary)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, with its keys and its `outcome`."""
        return tidy.trials(self._summary)

    @cached_property
    def emissions(self) -> pd.DataFrame:
        """A row for each time that an effect fired."""
        return tidy.emissions(self._summary)

    @cached_property
    def figures(self) -> dict[str, go.Figure]:
        """The report's plotly figures, by name."""
        drawn = [section for section in sections_of(self._summary) if section.figure is not None]
        return {section.name: go.Figure(figure_data(section.figure)) for section in drawn}

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What summary.json holds, with the fits, samples and curves that the tables lack."""
        return self._summary.as_json()

    @cached_property
    def by_hardware(self) -> dict[str, "Run"]:
        """If its trials ran on unlike hardware: for each, the results of its trials alone."""
        return {name: Run(self.folder, part) for name, part in self._summary.by_hardware.items()}

    def __repr__(self) -> str:
        cautions = [f"Warning: {text}" for text in self._summary.warnings]
        return "\n".join([self._summary.conclusion, *cautions, f"Folder: {self.folder}"])


def run(
    scenario: _Path,
    /,
    *,
    out: _Path | None = None,
    hosts: _Path | None = None,
    dsn: str | None = None,
    python: _Path | None = None,
    continuing: bool = False,
    serial: bool = False,
    allow_host: Sequence[str] = (),
    shard: str | None = None,
    cluster: Any = None,
    progress: bool = True,
    **keys: Any,
) -> Run:
    """Run a scenario as `resumebench run` does. `keys` are those of its --set. `cluster` is the
    address of a Dask scheduler, or a Dask cluster or client.

    Raises `BadInput` where the command would exit with 2, and `InstrumentError` for 4.
    """
    reference = os.fspath(scenario)
    try:
        loaded = scenario_with(reference, {k.lower(): _as_in_toml(v) for k, v in keys.items()})
        for warning in {cell.program.warning for cell in loaded.cells} - {""}:
            warnings.warn(redact(warning), stacklevel=2)
        hosts_file = Path(hosts) if hosts else bundled_hosts(reference)
        settings = Settings(
            out=Path(out) if out else None,
            hosts=read_hosts(hosts_file, os.fspath(python) if python else None),
            dsn=dsn,
            continuing=continuing,
            serial=serial,
            allow_hosts=[allow_host] if isinstance(allow_host, str) else allow_host,
            shard=parse_shard(shard),
            cluster=cluster,
        )
        if progress:
            with terminal.progress() as watcher:
                result = run_scenario(loaded, settings, watcher)
        else:
            result = run_scenario(loaded, settings, Watcher())
    except (BadInput, UnreadableRun) as error:
        raise BadInput(redact(str(error))) from None
    except InstrumentError as error:
        raise InstrumentError(redact(str(error))) from None
    if result.failures:
        raise InstrumentError(
            f"{redact(result.failures[0])}\nThe instrument failed. The finished trials are kept: "
            f"open them with load({str(result.folder)!r}), or run again with continuing=True."
        )
    return Run(result.folder, result.summary)


def load(folder: _Path) -> Run:
    """Judge the history in a run folder with this release's rules. It writes nothing."""
    path = Path(folder)
    inner = sorted(manifest.parent.name for manifest in path.glob(f"*/{MANIFEST}"))
    if inner and not (path / MANIFEST).exists():
        raise BadInput(f"{path} holds several runs. Load one of its folders: {', '.join(inner)}.")
    try:
        with judging(path):
            return Run(path, summarize(read_run(path)))
    except UnreadableRun as error:
        raise BadInput(str(error)) from None


def _as_in_toml(value: Any) -> Any:
    """A sweep is often a range or an array, and a file a Path."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return list(map(_as_in_toml, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
