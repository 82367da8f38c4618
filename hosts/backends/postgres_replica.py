"""A streaming replica of the run's own Postgres, which falls behind and then takes its place."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import psycopg

from resumebench.errors import InstrumentError
from resumebench.hosts.backends.postgres import Postgres
from resumebench.hosts.backends.postgres_server import Cluster, ThrowawayServer
from resumebench.hosts.backends.server import Server

_LONGEST_WAIT_S = 60
_LOOK_S = 0.01
_TIMELINE = "SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int"

Session = psycopg.Connection[Any]


def _one(session: Session, query: str, *values: Any) -> Any:
    return session.execute(query.encode(), values or None).fetchall()[0][0]


def _await(session: Session, otherwise: str, query: str, *values: Any) -> None:
    deadline_s = time.monotonic() + _LONGEST_WAIT_S
    while not _one(session, query, *values):
        if time.monotonic() > deadline_s:
            raise InstrumentError(f"Postgres: {otherwise} after {_LONGEST_WAIT_S} s")
        time.sleep(_LOOK_S)


def _set(session: Session, setting: str) -> None:
    session.execute(f"ALTER SYSTEM SET {setting}".encode())
    session.execute("SELECT pg_reload_conf()")


class Replica:
    def __init__(
        self, backend: Postgres, primary: ThrowawayServer, cluster: Cluster, standby: Server
    ) -> None:
        self._backend, self._primary = backend, primary
        self._cluster, self._standby = cluster, standby
        self._endpoint = primary.endpoint_for(None, standby)
        self._timeline = 0

    def catch_up(self, synchronous: bool) -> None:
        with self._backend.session() as session:
            self._timeline = _one(session, _TIMELINE)
            streams = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"
            _await(session, "the replica does not stream", streams)
            if synchronous:
                _set(session, "synchronous_standby_names = '*'")
                in_step = f"{streams} AND sync_state = 'sync'"
                _await(session, "the replica is not synchronous", in_step)
                # Commits begin to wait once the checkpointer has read the setting.
                session.execute("CHECKPOINT")
            so_far = _one(session, "SELECT pg_current_wal_flush_lsn()::text")
            _await(session, "the replica lags", f"{streams} AND flush_lsn >= %s::pg_lsn", so_far)

    def cut_off(self) -> None:
        """From now on, nothing that the primary writes reaches it."""
        with self._backend.session(self._endpoint) as session:
            _set(session, "primary_conninfo = ''")
            stopped = "SELECT count(*) = 0 FROM pg_stat_wal_receiver"
            _await(session, "the replica still streams", stopped)

    def take_over(self) -> dict[str, int]:
        """The primary dies, and the replica is promoted and moves to its address. Says how much of
        the log it never got, and how many commits were waiting for it, if the primary was up."""
        primary = self._primary
        with primary.steering:
            left_behind = {} if primary.is_down else self._left_behind()
            primary.crash()
            with self._backend.session(self._endpoint) as session:
                # Left to wait, the server would look only ten times a second.
                session.execute("SELECT pg_promote(false)")
                _await(session, "the replica is not promoted", "SELECT NOT pg_is_in_recovery()")
                if _one(session, _TIMELINE) <= self._timeline:
                    raise InstrumentError("Postgres: the promoted replica began no new timeline")
            self._standby.stop("SIGINT")
            primary.cluster = self._cluster
            primary.start()
        return left_behind

    def _left_behind(self) -> dict[str, int]:
        with self._backend.session(self._endpoint) as session:
            has = "SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())::text"
            received = _one(session, has)
        with self._backend.session() as session:
            lag = _one(session, "SELECT pg_current_wal_lsn() - %s::pg_lsn", received)
            waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
            return {"log_bytes_lost": int(lag), "commits_waiting": _one(session, waiting)}


@contextlib.contextmanager
def lagging_replica(backend: Postgres, synchronous: bool) -> Iterator[Replica]:
    """A replica that has all that was committed before the scope, and nothing from within it."""
    primary = backend.server
    assert primary
    before = primary.cluster
    with contextlib.ExitStack() as scope:
        with primary.steering:
            replica = Replica(backend, primary, *scope.enter_context(primary.standby()))
            scope.callback(_stop_waiting, backend, primary, before)
            replica.catch_up(synchronous)
            replica.cut_off()
        yield replica


def _stop_waiting(backend: Postgres, primary: ThrowawayServer, before: Cluster) -> None:
    """If no failover came, the commits of later trials must not wait for a replica that is gone."""
    if primary.cluster is before:
        with contextlib.suppress(InstrumentError), backend.session() as session:
            _set(session, "synchronous_standby_names = ''")
