"""Reads from a store's address what a confined worker must be able to reach."""

import itertools
import re

_IN_A_URL = re.compile(r"\w://(?:[^/?]*@)?([^/?#@]+)")
_KEY = re.compile(r"(?:^|\s)(host|hostaddr|port)=(?:'([^']*)'|(\S*))")
_A_FILE = re.compile(r"(?:\w+:(?:///?)?)?(/(?!/).+)")


def reach_of(address: str) -> dict[str, list[str]]:
    """`address` is a path, a URL, HOST:PORT, or a connection string of Postgres."""
    if keys := {key: quoted or plain for key, quoted, plain in _KEY.findall(address)}:
        hosts = filter(None, f"{keys.get('host', '')},{keys.get('hostaddr', '')}".split(","))
        pairs = itertools.product(hosts, keys.get("port", "5432").split(","))
        return {"hosts": [h if h.startswith("/") else f"{h.lower()}:{port}" for h, port in pairs]}
    if url := _IN_A_URL.search(address):
        return {"hosts": url[1].lower().split(",")}
    if file := _A_FILE.fullmatch(address):
        return {"files": [file[1]]}
    return {"hosts": re.findall(r"^[\w.-]+:\d+$", address)}
