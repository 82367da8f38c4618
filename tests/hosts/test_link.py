"""The relay's commit points, against what another session of a real Postgres can see."""

import psycopg
import pytest

from resumebench.hosts.remote.faults.link import CommitWatch, Link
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


def merged(session):
    session.execute(
        "MERGE INTO paid p USING (VALUES (1)) v (n) ON p.n = v.n "
        "WHEN MATCHED THEN UPDATE SET n = 2 WHEN NOT MATCHED THEN INSERT VALUES (v.n)"
    )


def copied(session):
    with session.cursor().copy('/* rows */ COPY public."paid" (n) FROM STDIN') as rows:
        rows.write_row([1])


def copied_in_a_transaction(session):
    with session.transaction():
        copied(session)


def after_a_failed_copy(session):
    with pytest.raises(KeyError), session.cursor().copy("COPY paid FROM STDIN") as rows:
        rows.write_row([1])
        raise KeyError
    with pytest.raises(psycopg.errors.UndefinedTable):
        session.execute("COPY absent FROM STDIN")
    session.execute(WRITE, [1])


def in_a_block(session):
    session.execute("DO $$ BEGIN INSERT INTO paid VALUES (1); END $$")


def never(session):
    session.execute("SELECT 'delete from paid' -- insert into paid")
    with session.cursor().copy("COPY paid TO STDOUT") as rows:
        list(rows)
    session.execute("SELECT * FROM paid FOR UPDATE")
    with session.transaction(force_rollback=True):
        session.execute(WRITE, [1])


@pytest.fixture(scope="module")
def backend(postgres):
    with open_passing_lab([LocalHost()]) as lab:
        yield lab.backend("postgres")


WRITERS = [alone, prepared, in_a_transaction, in_a_pipeline, in_one_text, after_a_block, in_a_block]
WRITERS += [merged, copied, copied_in_a_transaction, after_a_failed_copy]


@pytest.mark.parametrize(
    "statement",
    [
        "TRUNCATE TABLE ONLY paid, other",
        'UPDATE ONLY public.paid AS "p" SET n = 1',
        'UPDATE"paid" SET n = 1',
        "DELETE FROM ONLY paid",
        "WITH m AS (MERGE INTO paid USING v ON true WHEN MATCHED THEN DELETE RETURNING 1) SELECT 1",
        "COPY paid FROM '/rows.csv'",
    ],
)
def test_each_form_of_a_write_names_its_table(statement):
    watch, text = CommitWatch(), statement.encode() + b"\0"
    assert watch.note_request(b"Q" + (len(text) + 4).to_bytes(4, "big") + text)
    assert watch.table == "paid"


@pytest.mark.parametrize("write", [*WRITERS, never])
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
