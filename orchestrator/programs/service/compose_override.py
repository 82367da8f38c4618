"""The second Compose file, which shuts a project's containers in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from resumebench.errors import BadInput
from resumebench.orchestrator.programs.enclosing import UNCONFINED

_OURS = "resumebench"


def override_of(config: Mapping[str, Any], project: str, network: str, file: Path) -> Any:
    """`config` is what `compose config` printed, and `network` has the receiver on it. Every
    network becomes internal, and all storage that would outlast the check becomes read-only."""
    networks = {"default": {}, **(config.get("networks") or {})}
    volumes = {name: volume or {} for name, volume in (config.get("volumes") or {}).items()}
    lasting = {name for name, v in volumes.items() if v.get("external") or v.get("driver_opts")}
    services: dict[str, dict[str, Any]] = {}
    for name, service in config["services"].items():
        if way_out := _way_out(service, networks):
            raise BadInput(
                f'{file}: service "{name}" {way_out}, so it cannot be confined. {UNCONFINED}'
            )
        mounts = map(_long_form, service.get("volumes", ()))
        kept = [m for m in mounts if m["type"] == "bind" or m.get("source") in lasting]
        services[name] = {"volumes": [{**mount, "read_only": True} for mount in kept]}
        if "network_mode" not in service:
            joined = service.get("networks") or {"default": None}
            services[name]["networks"] = {**{n: joined[n] or {} for n in joined}, _OURS: {}}
    inner = {
        name: {"name": f"{project}_{name}", "internal": True}
        for name, given in networks.items()
        if not (given or {}).get("external")
    }
    return {
        **({"version": config["version"]} if "version" in config else {}),
        "services": services,
        "networks": {**inner, _OURS: {"name": network, "external": True}},
        "volumes": {name: {"name": f"{project}_{name}"} for name in volumes.keys() - lasting},
    }


def _way_out(service: Mapping[str, Any], networks: Mapping[str, Any]) -> str:
    mode = service.get("network_mode", "none")
    if mode != "none" and not mode.startswith("service:"):
        return f'has network_mode "{mode}"'
    for name in () if "network_mode" in service else service.get("networks") or ["default"]:
        given = networks.get(name) or {}
        if given.get("external") or given.get("driver", "bridge") != "bridge":
            return f'joins the network "{name}", which reaches beyond the project'
    for mount in map(_long_form, service.get("volumes", ())):
        if mount["type"] == "bind" and Path(mount["source"]).is_socket():
            return f"mounts the socket {mount['source']}"
    return "is privileged" if service.get("privileged") else ""


def _long_form(mount: str | dict[str, Any]) -> dict[str, Any]:
    """Compose 1 prints SOURCE:TARGET:MODE, or only the target of a volume with no name."""
    if not isinstance(mount, str):
        return mount
    source, target, *_ = mount.split(":") if ":" in mount else ("", mount)
    return {
        "type": "bind" if source.startswith("/") else "volume",
        "source": source,
        "target": target,
    }
