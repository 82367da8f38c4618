"""Opens the store that `Approvals` is given."""

from __future__ import annotations

import os
import re
from typing import Any

from resumegate.approvals.stores.sqlite import SqliteFile
from resumegate.engine.errors import Unsupported
from resumegate.engine.store.database import Database

# libpq's keywords come in any order. One taken for a path would give each machine its own gate.
POSTGRES = re.compile(
    r"(?s)\s*(postgres(ql)?://|(\w+\s*=.*\s)?(host|hostaddr|dbname|user|port|service)\s*=)"
)


def open_store(store: Any) -> Database:
    is_pool = hasattr(store, "getconn") and hasattr(store, "connection")
    if is_pool or (isinstance(store, str) and POSTGRES.match(store)):
        try:
            from resumegate.approvals.stores.postgres import open_postgres
        except ImportError as error:
            raise Unsupported(f"Postgres needs psycopg[binary,pool] installed: {error}") from None
        return open_postgres(store)
    path = os.fspath(store) if isinstance(store, (str, os.PathLike)) else ""
    path = path.removeprefix("sqlite:///")
    if not path or "://" in path:
        raise Unsupported(
            "Approvals takes the path of a SQLite file, a URL that starts with postgresql://, or "
            "a psycopg connection pool"
        )
    return SqliteFile(path)
