"""Says what a run's hosts were, and draws each repetition's arrivals and emissions by host."""

from collections.abc import Mapping, Sequence
from typing import Any

from resumebench.analysis.drawing.figure_style import plain, series_marker
from resumebench.analysis.drawing.panels import Panel, facets
from resumebench.analysis.drawing.section import Section, Table
from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.labels import counted
from resumebench.analysis.results import Row, Summary, abridged

_MOST_CELLS = 6
_MOST_REPETITIONS = 12

Facts = Mapping[str, Any]  # what a host said of itself


def sections(summary: Summary[Row]) -> list[Section]:
    listed, hosts = summary.run.manifest.hosts, summary.run.hosts_used()
    if len(listed) < 2 or not hosts:
        return []
    told = (
        what_they_were(hosts) if hosts[1:] else f"All calls went to one host, {hosts[0]['name']}."
    )
    if idle := [host["name"] for host in listed if host not in hosts]:
        told += f" Not counted, because no call went there: {', '.join(idle)}."
    described = Section("hosts", "Hosts", told, table=_table(hosts))
    return [*(_arrivals(summary, [host["name"] for host in hosts]) if hosts[1:] else ()), described]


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


def _arrivals(summary: Summary[Row], hosts: list[str]) -> list[Section]:
    manifest, candidates = summary.run.manifest, summary.measured
    if manifest.kind != "race" or not candidates:
        return []
    cells = abridged(candidates, _MOST_CELLS)
    keys = summary.axes or ["gate"]
    figure, groups, _ = facets(cells, keys, "ms after the first arrival", "repetition", 340)
    for panel, (cell,) in groups:
        trials = cell.valid[:_MOST_REPETITIONS]
        for host in hosts:
            _draw_host(panel, trials, host, hosts)
        figure.update_yaxes(tickvals=[trial.rep for trial in trials], **panel.place)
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


def _draw_host(panel: Panel, trials: Sequence[TrialHistory], host: str, hosts: list[str]) -> None:
    number, name = hosts.index(host), plain(host)
    lane, colour = 0.7 * ((number + 0.5) / len(hosts) - 0.5), series_marker(number)["color"]
    resumes: list[tuple[float | None, float | None, int]] = []
    emissions = []
    for trial in trials:
        racers, row, cell = trial.calls_as(Role.RACER), trial.rep + lane, trial.cell
        first_ns = racers[0].began_ns
        for call in (call for call in racers if call.host == host):
            resumes += [((ns - first_ns) / 1e6, row, cell) for ns in (call.began_ns, call.ended_ns)]
            resumes.append((None, None, cell))
        fired = (e for e in trial.approved_emissions() if e.host == host)
        emissions += [((emission.at_ns - first_ns) / 1e6, row, cell) for emission in fired]
    hover = f"{name}: %{{meta}} at %{{x:.1f}} ms<extra></extra>"
    ring = {"color": "white", "size": 7, "line": {"color": colour, "width": 1.5}}
    diamond = {"color": colour, "symbol": "diamond", "size": 10}
    panel.line(name, resumes, colour, 1.5, meta="under way", hovertemplate=hover)
    panel.markers(name, resumes[::3], ring, meta="arrived", hovertemplate=hover)
    panel.markers(name, emissions, diamond, meta="emitted", hovertemplate=hover)
