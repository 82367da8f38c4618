"""The connection to a Dask scheduler: which workers it has, and a call on one of them."""

import contextlib
import importlib
import logging
import operator
import re
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from resumebench.errors import BadInput, HostLost

_CONNECT_S = 10
# Short at first, to see soon that a worker has left. Longer later, for an answer that is large.
_WAITS_S = (1, 1, 1, 2, 5, 10, 10, 30)
_ANSWER_S = sum(_WAITS_S)
_RELAY = "resumebench.orchestrator.run.cluster.relay"
_ADDRESS = re.compile(r"((?:tcp|tls)://)?([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})")


class WorkerLost(Exception):
    """Why a worker can run no more trials. The others go on."""


class Scheduler:
    def __init__(self, client: Any, address: str) -> None:
        self.address = address
        self._client = client
        self._present: set[str] = set()
        self._relays: dict[str, Any] = {}

    def workers(self) -> list[str]:
        """Raises HostLost if the scheduler is gone. Calls end if their worker is not listed."""
        try:
            self._present = set(self._client.nthreads(callback_timeout=_ANSWER_S))
        except Exception:  # Dask has many ways to say so, a bare Exception among them
            self._present = set()
            raise HostLost(f"The Dask scheduler at {self.address} was lost.") from None
        return sorted(self._present)

    def call(self, worker: str, name: str, *arguments: Any) -> Any:
        """Runs a function of `relay` as a task. Raises ImportError if the worker lacks it."""
        # The worker imports it by name. A function that was sent would be imported by the
        # scheduler too, and one that a worker lacks would fail there obscurely.
        try:
            if worker not in self._relays:
                self._relays[worker] = self._submit(worker, importlib.import_module, _RELAY)
            call = operator.methodcaller(name, *arguments)
            task = self._submit(worker, call, self._relays[worker])
            for wait_s in _WAITS_S:
                if worker in self._present:
                    with contextlib.suppress(TimeoutError):
                        return task.result(timeout=wait_s)
        except ImportError:
            raise
        except Exception as error:
            why = f"{type(error).__name__}: {error}"
        else:
            why = f"it gave no answer in {_ANSWER_S} s."
        raise WorkerLost(why if worker in self.workers() else "it has left the cluster.")

    def _submit(self, worker: str, function: Any, *arguments: Any) -> Any:
        key = f"resumebench-{secrets.token_hex(12)}"
        return self._client.submit(function, *arguments, key=key, workers=[worker])


@contextlib.contextmanager
def connect(cluster: object) -> Iterator[Scheduler]:
    """`cluster` is an address, or a Dask cluster or client."""
    address = _address_of(cluster)
    try:
        dask = importlib.import_module("distributed")
    except ImportError:
        raise BadInput('--cluster needs Dask. Install "resumebench[cluster]".') from None
    with _quiet():
        try:
            client = _client(dask, address, getattr(cluster, "security", None))
        except Exception as error:
            cause = str(error.__cause__ or error).rpartition(">: ")[2] or "it stays silent"
            raise BadInput(
                f"No Dask scheduler answers at {address} ({cause}). "
                "Check the address, and that the scheduler runs."
            ) from None
        try:
            yield Scheduler(client, address)
        finally:
            with contextlib.suppress(Exception):
                client.close(timeout=_CONNECT_S)


def _address_of(cluster: object) -> str:
    of_client = getattr(getattr(cluster, "scheduler", None), "address", None)
    if address := getattr(cluster, "scheduler_address", of_client):
        return str(address)
    found = _ADDRESS.fullmatch(str(cluster))
    if not (found and 0 < int(found[3]) < 2**16):
        raise BadInput(
            f'--cluster "{cluster}" is not the address of a Dask scheduler. '
            "Write it as tcp://10.0.0.5:8786 or tls://10.0.0.5:8786."
        )
    return found[0]


def _client(dask: Any, address: str, security: object) -> Any:
    """Dask's time limit leaves out the handshake, which another sort of server never ends."""
    made = Future[Any]()

    def make() -> None:
        try:
            options = {"timeout": _CONNECT_S, "security": security, "set_as_default": False}
            made.set_result(dask.Client(address, **options))
        except Exception as error:
            made.set_exception(error)

    threading.Thread(target=make, daemon=True).start()
    return made.result(timeout=2 * _CONNECT_S)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs a traceback for each loss, which the run explains in its own words."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)
