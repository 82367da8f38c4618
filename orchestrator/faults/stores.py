"""Faults of the database, and of the way to it."""

from typing import Any

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from resumebench.hosts.backends.pgbouncer import find_pgbouncer, open_bouncer
from resumebench.hosts.backends.postgres import Schema
from resumebench.hosts.host import LOOPBACK
from resumebench.orchestrator.faults.schedule import Scene
from resumebench.orchestrator.lab.worker import Worker
from resumebench.scenarios.subjects.interface import Unsupported

_LONGEST_LOCK_S = 20


def drop_connection(moment: str, scene: Scene) -> None:
    owner, link = _behind_a_link(scene)
    hold, request = scene.stop_at(owner, moment)
    dropped = link.call("drop_connections").value()
    scene.landed(dropped, "the owner had no connection to drop", owner.name, point=hold.point)
    hold.release()
    request.wait()
    scene.recover()


def lose_first_reply(scene: Scene) -> None:
    """Behind a gate, that commit is the one that accepts the answer."""
    owner, link = _behind_a_link(scene, readable=True)
    requests = scene.client.walk(owner)
    next(requests).question()
    link.call("swallow_next_commit_reply").value()
    next(requests).wait()
    _count_lost_replies(scene, owner, link)


def lose_reply_after_effect(scene: Scene) -> None:
    owner, link = _behind_a_link(scene, readable=True)
    hold, request = scene.stop_at(owner, "after")
    link.call("swallow_next_commit_reply").value()
    hold.release()
    request.wait()
    _count_lost_replies(scene, owner, link)


def _count_lost_replies(scene: Scene, owner: Worker, link: Worker) -> None:
    swallowed_ns = link.call("swallowed_at").value()
    at_ns = swallowed_ns and link.process.connection.clock.from_host(swallowed_ns)
    scene.landed(at_ns, "the owner committed nothing", owner.name, at_ns=at_ns)
    scene.recover()


def partition(scene: Scene) -> None:
    """The owner runs on without its database, whose packets wait until the link is healed."""
    (owner, link), successor = _behind_a_link(scene), scene.successor()
    hold, request = scene.stop_at(owner, "before")
    link.call("cut").value()
    hold.release()
    scene.landed(link.call("await_stall").value(), "nothing tried to cross the cut", owner.host)
    with scene.takeover(successor, request):
        link.call("heal").value()
        scene.trial.fault("healed", owner.host)


def slow_link(scene: Scene) -> None:
    owner, link = _behind_a_link(scene)
    slowed = link.call("slow_down", round_trip_ms=scene.cell.delay_ms).wait()
    for request in scene.client.walk(owner):
        request.wait()
    delayed = link.call("count_delayed").value()
    at_ns = scene.trial.began_ns + slowed.ended_ns
    scene.landed(delayed, "nothing crossed the link", owner.host, at_ns=at_ns, delayed=delayed)
    scene.recover()


def crash_postgres(scene: Scene) -> None:
    backend, lab = _schema(scene).backend, scene.crew.lab
    if backend.server is None:
        raise Unsupported("a server given by --dsn is never stopped or restarted")

    def started_at() -> Any:
        with backend.session() as session:
            return session.execute("SELECT pg_postmaster_start_time()").fetchall()

    owner, before = scene.owner(), started_at()
    hold, request = scene.stop_at(owner, "after")
    owner.doomed = True
    lab.dismiss_idle()
    try:
        backend.server.crash()
        scene.trial.fault(scene.cell.fault, "postgres", point=hold.point)
        hold.release()
        request.ends_within(scene.patience_s)  # it may wait for the restart
    finally:
        backend.server.start()
    scene.prove(started_at() != before, "Postgres did not restart")
    request.wait()
    scene.recover()


def lock_sqlite(scene: Scene) -> None:
    scene.crew.use_own_store()
    owner, saboteur = scene.owner(), scene.saboteur()
    hold, request = scene.stop_at(owner, "after")
    if not saboteur.call("lock_sqlite").value():
        raise Unsupported("the subject keeps no SQLite database at the store's address")
    scene.trial.fault(scene.cell.fault, "sqlite", point=hold.point)
    hold.release()
    request.ends_within(min(_LONGEST_LOCK_S, scene.cell.timeout_s))
    saboteur.call("unlock_sqlite").value()
    request.wait()
    scene.recover()


def through_pgbouncer(scene: Scene) -> None:
    """One worker parks the run and another answers, so that they share a server connection."""
    if (program := find_pgbouncer()) is None:
        raise Unsupported("needs pgbouncer (on Debian: apt install pgbouncer)")
    fleet, client = scene.crew.lab.fleet, scene.client
    bouncer = scene.crew.scope.enter_context(open_bouncer(program, fleet, _schema(scene)))
    address = bouncer.address(fleet.connections[scene.host])
    parker, owner = scene.owner(address=address), scene.owner(address=address)
    scene.trial.fault(scene.cell.fault, "postgres")
    state = client.send(parker, None).wait().state
    if state and state.questions:
        client.send(owner, state).wait()
    scene.prove(bouncer.bytes_received(), "nothing went through PgBouncer")
    scene.recover()


def _schema(scene: Scene) -> Schema:
    store = scene.crew.store.store
    assert isinstance(store, Schema)
    return store


def _behind_a_link(scene: Scene, readable: bool = False) -> tuple[Worker, Worker]:
    """An owner whose connections go through a relay on its own host, and that relay."""
    schema, link = _schema(scene), scene.saboteur()
    connection = link.process.connection
    parts: dict[str, Any] = conninfo_to_dict(schema.address(connection))
    with schema.backend.session() as session:
        if readable and session.pgconn.ssl_in_use:
            raise Unsupported("a commit cannot be seen through TLS: add sslmode=disable to --dsn")
        info = session.info
        host, port = info.hostaddr or info.host, info.port
    if connection.host.kind != "local" and "," not in parts["host"]:
        host, port = parts.get("hostaddr") or parts["host"], int(parts["port"])
    port = link.call("relay", host=host, port=port).value()
    # With `hostaddr` set, `host` still names the server for TLS and for the password file.
    name = LOOPBACK if host.startswith("/") else parts.get("host", host).partition(",")[0]
    address = make_conninfo(**{**parts, "host": name, "hostaddr": LOOPBACK, "port": port})
    return scene.owner(address=address), link
