"""The relay's commit points, against what another session of a real Postgres can see."""

import psycopg
import pytest

from resumebench.hosts.remote.faults.link import Link
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.lab.lab import open_passing_lab

WRITE = "INSERT INTO paid VALUES (%s)"


def alone(session):
    session.execute(WRITE, [1])


def prepared(session):
    session.execute(WRITE, [1], prepare=True)


def in_a_transaction(session):
    with session.transaction():
        session.execute(WRITE, [1])
        with session.transaction(force_rollback=True):  # a savepoint
            session.execute(WRITE, [2])
        session.execute("SELECT CASE WHEN true THEN 1 END")


def in_a_pipeline(session):
    with session.pipeline():
        session.execute(WRITE, [1])
        session.execute("UPDATE paid SET n = 2")


def in_one_text(session):
    session.execute('begin; with a as (insert into public."paid"(n) values (1)) select 1; commit')


def after_a_block(session):
    session.execute("DO $x$ DECLARE n int; BEGIN n := 1; END $x$; SELECT '; BEGIN'")
    session.execute(WRITE, [1])


def never(session):
    session.execute("SELECT * FROM paid FOR UPDATE")
    with session.transaction(force_rollback=True):
        session.execute(WRITE, [1])


@pytest.fixture(scope="module")
def backend(postgres):
    with open_passing_lab([LocalHost()]) as lab:
        yield lab.backend("postgres")


@pytest.mark.parametrize(
    "write", [alone, prepared, in_a_transaction, in_a_pipeline, in_one_text, after_a_block, never]
)
def test_a_commit_is_unseen_before_its_point_and_seen_after(backend, write):
    def at_commit(side, table):
        seen.append((side, table, *witness.execute("SELECT count(*) FROM paid").fetchone()))
        return True

    seen, server = [], backend.server
    with backend.session() as witness:
        witness.execute("DROP TABLE IF EXISTS paid; CREATE TABLE paid (n int)")
        port = Link(*server.endpoint, at_commit=at_commit).port
        url = f"postgresql://{server.user}:{server.password}@127.0.0.1:{port}/postgres"
        with psycopg.connect(url, autocommit=True) as session:
            write(session)
    assert seen == ([] if write is never else [("before", "paid", 0), ("after", "paid", 1)])
