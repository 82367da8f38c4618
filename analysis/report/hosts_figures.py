"""Says what a run's hosts were, and draws each repetition's arrivals and emissions by host."""

from collections.abc import Mapping, Sequence
from typing import Any

from resumebench.analysis.drawing.figure_style import panels, plain, series_marker
from resumebench.analysis.drawing.section import Section, Table
from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.labels import abridged, arm_label, counted
from resumebench.analysis.reading import Row, Summary

_MOST_CELLS = 6
_MOST_REPETITIONS = 12

Facts = Mapping[str, Any]


def sections(summary: Summary[Row]) -> list[Section]:
    hosts = summary.run.manifest.hosts
    if len(hosts) < 2:
        return []
    described = Section("hosts", "Hosts", what_they_were(hosts), table=_table(hosts))
    return [*_arrivals(summary), described]


def what_they_were(hosts: Sequence[Facts]) -> str:
    """Judged by what each host said of itself, not by how it was reached."""
    these = f"The {len(hosts)} hosts"
    kernels = {host.get("boot_id") for host in hosts}
    if not all(kernels):
        return f"{these} did not all give a boot id, so it is not known if they shared a kernel."
    if len(kernels) == len(hosts):
        return f"{these} were separate machines, real or virtual: each ran a kernel of its own."
    if len(kernels) > 1:
        return f"{these} ran on {len(kernels)} kernels, so some of them shared a machine."
    networks = len({host.get("network_namespace") for host in hosts})
    if networks == 1:
        return f"{these} were processes on one machine, sharing its kernel and its network."
    contained = all(host.get("kind") == "docker" for host in hosts)
    return (
        f"{these} were {'containers' if contained else 'processes'} on one kernel, in "
        f"{networks} network namespaces, and not separate machines."
    )


def _table(hosts: Sequence[Facts]) -> Table:
    names = ("name", "kind", "hostname", "boot_id", "network_namespace")
    return Table(
        ["Host", "Kind", "Calls itself", "Boot id", "Network", "Round trip", "Clock error"],
        [
            [
                *(str(host.get(name) or "unknown") for name in names),
                f"{host.get('round_trip_ms', 0):.1f} ms",
                f"±{host['clock_error_ms']:.2f} ms" if host.get("clock_error_ms") else "same clock",
            ]
            for host in hosts
        ],
    )


def _arrivals(summary: Summary[Row]) -> list[Section]:
    manifest, candidates = summary.run.manifest, summary.measured
    if manifest.kind != "race" or not candidates:
        return []
    cells = abridged(candidates, _MOST_CELLS)
    titles = [arm_label(cell, summary.axes or ["gate"]) for cell in cells]
    figure, places = panels(titles, "ms after the first arrival", "repetition", panel_height=340)
    hosts = [host["name"] for host in manifest.hosts]
    for cell, place in zip(cells, places, strict=True):
        trials = cell.valid[:_MOST_REPETITIONS]
        for host in hosts:
            for trace in _traces(trials, host, hosts):
                figure.add_scatter(**trace, **place)
        figure.update_yaxes(tickvals=[trial.rep for trial in trials], **place)
    for number, host in enumerate(hosts):
        line = {"color": series_marker(number)["color"], "width": 3}
        figure.add_scatter(x=[None], y=[None], mode="lines", line=line, name=plain(host))
    figure.update_xaxes(matches="x")
    figure.update_yaxes(autorange="reversed", showgrid=False)
    caption = (
        "Each line is one racer's resume, from its arrival (ring) to its return, in its host's "
        "colour. A diamond is an emission, so two in one repetition are a duplicate."
    )
    if len(cells) < len(candidates) or manifest.reps > _MOST_REPETITIONS:
        caption += (
            f" Shown: {len(cells)} of {counted(len(candidates), 'cell')}, and at most "
            f"{_MOST_REPETITIONS} repetitions of each."
        )
    return [Section("arrivals-by-host", "Arrivals and emissions by host", caption, figure)]


def _traces(trials: Sequence[TrialHistory], host: str, hosts: list[str]) -> list[dict[str, Any]]:
    number = hosts.index(host)
    lane = 0.7 * ((number + 0.5) / len(hosts) - 0.5)
    resumes: list[tuple[float | None, float | None]] = []
    emissions: list[tuple[float | None, float | None]] = []
    for trial in trials:
        racers, row = trial.calls_as(Role.RACER), trial.rep + lane
        first_ns = racers[0].began_ns
        for call in racers:
            if call.host == host:
                resumes += [((ns - first_ns) / 1e6, row) for ns in (call.began_ns, call.ended_ns)]
                resumes.append((None, None))
        fired = (e for e in trial.approved_emissions() if e.host == host)
        emissions += [((emission.at_ns - first_ns) / 1e6, row) for emission in fired]
    colour = series_marker(number)["color"]

    def trace(points: Sequence[tuple[Any, Any]], what: str, **look: Any) -> dict[str, Any]:
        return {
            "x": [x for x, _ in points],
            "y": [y for _, y in points],
            "customdata": [trials[0].cell] * len(points),
            "hovertemplate": f"{plain(host)}: {what} at %{{x:.1f}} ms<extra></extra>",
            "showlegend": False,
            "mode": "markers",
            **look,
        }

    ring = {"color": "white", "size": 7, "line": {"color": colour, "width": 1.5}}
    return [
        trace(resumes, "under way", mode="lines", line={"color": colour, "width": 1.5}),
        trace(resumes[::3], "arrived", marker=ring),
        trace(emissions, "emitted", marker={"color": colour, "symbol": "diamond", "size": 10}),
    ]
