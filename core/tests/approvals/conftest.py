import itertools

import psycopg
import pytest
from approvals_rig import Bank

from resumegate import Approvals

_numbers = itertools.count()


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def empty_postgres(gate_postgres):
    name = f"approvals{next(_numbers)}"
    with psycopg.connect(gate_postgres, autocommit=True) as conn:
        conn.execute(f"CREATE SCHEMA {name}")
    return f"{gate_postgres} options=-csearch_path={name}"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "approvals.db")
    return request.getfixturevalue("empty_postgres")


@pytest.fixture
def approvals(store):
    made = Approvals(store)
    yield made
    made.close()
