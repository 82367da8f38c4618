import itertools
import os

import gate_servers
import psycopg
import pytest
from gate_rig import SAVERS, Site
from langgraph.checkpoint.postgres import PostgresSaver

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
_numbers = itertools.count()


@pytest.fixture(scope="session")
def gate_postgres():
    with gate_servers.postgres() as dsn:
        yield dsn


@pytest.fixture
def make_site(request, tmp_path):
    def make(kind):
        name, dsn = f"site{next(_numbers)}", None
        (tmp_path / name).mkdir()
        if kind.startswith("pg"):
            dsn = f"{request.getfixturevalue('gate_postgres')} options=-csearch_path={name}"
            with psycopg.connect(dsn, autocommit=True) as conn:
                conn.execute(f"CREATE SCHEMA {name}")
                PostgresSaver(conn).setup()
        site = Site(kind, tmp_path / name, dsn)
        request.addfinalizer(site.close)
        return site

    return make


@pytest.fixture(params=["sqlite", "pg"])
def site(request, make_site):
    """Each database."""
    return make_site(request.param)


@pytest.fixture(params=["sqlite", "sqlite-async", "pg", "pg-async-pool"])
def saver_site(request, make_site):
    """Each saver class."""
    return make_site(request.param)


@pytest.fixture(params=SAVERS)
def any_site(request, make_site):
    """Each saver class, on a connection and on a pool."""
    return make_site(request.param)


@pytest.fixture
def sqlite(make_site):
    return make_site("sqlite")


@pytest.fixture(params=["sqlite", "sqlite-async"])
def each_mode(request, make_site):
    """Sync and async."""
    return make_site(request.param)
