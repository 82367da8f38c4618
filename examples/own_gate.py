"""A gate of your own: a lease on Redis, as many services guard their payments.

    redis-server --port 6390 --save "" &
    resumebench run race --set gate=none,resumegate,examples/own_gate.py \
        --set redis_url=redis://127.0.0.1:6390
    resumebench run chaos --set gate=examples/own_gate.py \
        --set redis_url=redis://127.0.0.1:6390 --set faults=freeze --set lease_ttl_s=1,3600

Racing answers pay once. But a lease runs out while its holder is frozen, and nothing stops the
holder when it wakes. The second command finds the payment that is then made twice.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis

from resumebench.scenarios.subjects.interface import Refusal, Setup

KEYS = {"redis_url": "", "lease_ttl_s": 1}
PACKAGES = ["redis==8.1.0"]


class RedisLease:
    def __init__(self, setup: Setup) -> None:
        if not setup.options["redis_url"]:
            raise ValueError("name a Redis, as in --set redis_url=redis://127.0.0.1:6390")
        self._redis = redis.Redis.from_url(setup.options["redis_url"], socket_timeout=10)
        self._redis.ping()
        self._ttl_s = setup.options["lease_ttl_s"]
        self._prefix = f"resumebench:{setup.store_id}"  # the ids of runs repeat between stores

    @contextmanager
    def answer(self, run: str, question: str | None, answer: Any) -> Iterator[None]:
        with self._lease(run):
            yield

    def call(self, run: str, step: str, effect: Callable[[], None]) -> None:
        """Recovery sends no answer, so each effect has a lease too, and a note that it is done."""
        with self._lease(f"{run}:{step}"):
            if not self._redis.exists(done := f"{self._prefix}:done:{run}:{step}"):
                effect()
                self._redis.set(done, 1, ex=24 * 3600)

    @contextmanager
    def _lease(self, name: str) -> Iterator[None]:
        lock = self._redis.lock(f"{self._prefix}:lease:{name}", timeout=self._ttl_s)
        if not lock.acquire(blocking=False):
            raise Refusal("another worker has the lease")
        try:
            yield
        finally:
            with suppress(redis.exceptions.LockNotOwnedError):  # it has run out
                lock.release()


def open(setup: Setup) -> RedisLease:
    return RedisLease(setup)
