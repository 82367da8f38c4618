"""Which texts name a Postgres, and which a SQLite file."""

import pytest

from resumegate.approvals.stores import POSTGRES


@pytest.mark.parametrize(
    ("store", "is_postgres"),
    [
        ("postgresql://db/orders", True),
        ("host=db", True),
        ("connect_timeout=10 host=db", True),
        (" options='-c search_path=a' dbname = orders", True),
        ("approvals.db", False),
        ("data/user=7/approvals.db", False),
    ],
)
def test_keywords_name_a_postgres_in_any_order(store, is_postgres):
    assert bool(POSTGRES.match(store)) == is_postgres
