"""Faults of a worker: it raises, dies, freezes or is slow."""

import time

from resumebench.orchestrator.faults.schedule import Scene
from resumebench.orchestrator.lab.calls import Hold, Pending
from resumebench.orchestrator.lab.trial import Missed
from resumebench.scenarios.subjects.interface import Unsupported

_LOOK_S = 0.005


def control(scene: Scene) -> None:
    scene.trial.measures["control"] = True
    for request in scene.client.walk(scene.owner()):
        request.wait()
    scene.recover()


def raise_once(moment: str, scene: Scene) -> None:
    owner = scene.owner()
    hold, request = scene.stop_at(owner, moment)
    scene.trial.fault(scene.cell.fault, owner.name, point=hold.point)
    hold.release(fail=True)
    request.wait()
    scene.recover()


def kill_winner(scene: Scene) -> None:
    """Two workers answer at once, and the first to come to the effect is killed there."""
    racers, client = scene.crew.workers("racer", 2, scene.host), scene.client
    point = scene.cell.point_at("before")
    state = client.send(racers[0], None).state()
    while state.questions:
        holds = [racer.hold(point) for racer in racers]
        at_ns = scene.crew.next_instant(len(racers))
        calls = [client.send(racer, state, at_ns=at_ns) for racer in racers]
        if (winner := _first_to_stand(holds, calls)) is not None:
            racers[winner].kill(point=point)
            _outlive(scene, holds[1 - winner], calls[1 - winner])
            return
        if not any(call.wait().status == "ok" for call in calls):
            break
        state = racers[0].inspect(client.run).state()
    raise Missed(f'no racer came to "{point}"')


def _first_to_stand(holds: list[Hold], calls: list[Pending]) -> int | None:
    def standing() -> list[int]:
        return [place for place, hold in enumerate(holds) if hold.ack is not None]

    deadline_s = time.monotonic() + calls[0].worker.timeout_s
    while not standing() and (open_calls := [call for call in calls if not call.done]):
        if time.monotonic() > deadline_s:
            open_calls[0].wait(_LOOK_S)
        open_calls[0].within(lambda: bool(standing()), _LOOK_S)
    return next(iter(standing()), None)


def _outlive(scene: Scene, hold: Hold, loser: Pending) -> None:
    """The loser may be refused, run the step as well, or wait for whoever finishes the run."""
    hold.waive()
    if loser.ends_within(scene.patience_s):
        scene.recover()
        return
    successor = scene.recover()
    loser.ends_within(scene.patience_s)
    scene.client.look(successor)


def freeze(moment: str, scene: Scene) -> None:
    if scene.cell.backend == "sqlite":
        scene.crew.use_own_store()  # the owner may be frozen with the file's write lock
    owner, successor, saboteur = scene.owner(), scene.successor(), scene.saboteur()
    hold, request = scene.stop_at(owner, moment)
    owner.process.signal("SIGSTOP")
    stopped = saboteur.call("await_stop", pid=hold.pid).value()
    scene.landed(stopped, f"SIGSTOP did not stop {owner.name}", owner.name, point=hold.point)
    with scene.takeover(successor, request):
        hold.release()
        scene.trial.fault("SIGCONT", owner.name, owner.process.signal("SIGCONT"))


def slow_step(scene: Scene) -> None:
    """Only the step's own thread waits, so the owner can still renew a lease."""
    owner, successor = scene.owner(), scene.successor()
    hold, request = scene.stop_at(owner, "before")
    scene.trial.fault(scene.cell.fault, owner.name, point=hold.point)
    with scene.takeover(successor, request):
        hold.release()


def kill_container(scene: Scene) -> None:
    fleet = scene.crew.lab.fleet
    containers = [n for n, c in enumerate(fleet.connections) if c.host.kind == "docker"]
    if not containers:
        raise Unsupported("no host is a container: name a Docker host with --hosts")
    scene.host = containers[scene.trial.rep % len(containers)]
    connection, owner = fleet.connections[scene.host], scene.owner()
    hold, request = scene.stop_at(owner, "after")
    owner.doomed = True
    fleet.kill(connection)
    scene.trial.fault(scene.cell.fault, connection.host.name, point=hold.point)
    fleet.reconnect(connection)
    request.wait()
    scene.recover()
