"""Throwaway Postgres and PgBouncer servers, reachable only through a private socket folder."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


def wait_until(condition, what, patience_s=60):
    deadline = time.monotonic() + patience_s
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)


def _program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    found = found or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    return str(found or pytest.skip(f"{name} is not installed"))


@contextmanager
def _folder():
    """Both servers refuse to run as root."""
    with tempfile.TemporaryDirectory(prefix="resumegate-") as folder:
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        yield folder, {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}


@contextmanager
def _serving(argv, dsn, options, stop):
    import psycopg

    def is_up():
        assert server.poll() is None, f"{argv[0]} ended with status {server.returncode}"
        try:
            psycopg.connect(dsn).close()
        except psycopg.OperationalError:
            return False
        return True

    with subprocess.Popen(argv, stderr=subprocess.DEVNULL, **options) as server:
        try:
            wait_until(is_up, argv[0])
            yield dsn
        finally:
            server.send_signal(stop)


@contextmanager
def postgres():
    initdb, server = _program("initdb"), _program("postgres")
    with _folder() as (folder, options):
        create = [initdb, "-N", "-A", "trust", "-U", "gate", "-E", "UTF8", "--locale=C", "data"]
        subprocess.run(create, check=True, timeout=120, **options)
        argv = [server, "-D", "data", "-k", folder, "-F", "-c", "listen_addresses="]
        dsn = f"host={folder} port=5432 user=gate dbname=postgres"
        with _serving([*argv, "-p", "5432"], dsn, options, signal.SIGQUIT):
            yield dsn


@contextmanager
def pgbouncer(server_dsn):
    program = _program("pgbouncer")
    with _folder() as (folder, options):
        Path(folder, "users").write_text('"gate" ""\n')
        Path(folder, "bouncer.ini").write_text(
            f"[databases]\npostgres = {server_dsn}\n[pgbouncer]\nunix_socket_dir = {folder}\n"
            "listen_port = 6432\nauth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\n"
        )
        dsn = f"host={folder} port=6432 user=gate dbname=postgres"
        with _serving([program, "bouncer.ini"], dsn, options, signal.SIGTERM):
            yield dsn
