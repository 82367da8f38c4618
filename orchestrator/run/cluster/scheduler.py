"""The connection to a Dask scheduler: which workers it has, and a call on one of them."""

import contextlib
import importlib
import logging
import operator
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any

from resumebench.errors import BadInput, HostLost

_CONNECT_S = 10
_ANSWER_S = 60
_POLL_S = 0.5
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
            # No time limit of Dask's: it would cancel a fetch that calls on other workers share.
            answer, until = _in_thread(task.result), time.monotonic() + _ANSWER_S
            while worker in self._present and time.monotonic() < until:
                if wait([answer], _POLL_S).done:
                    return answer.result()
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
    security = getattr(cluster, "security", None)
    options = {"timeout": _CONNECT_S, "security": security, "set_as_default": False}
    with _quiet():
        try:
            # Dask's time limit leaves out the handshake, which another sort of server never ends.
            client = _in_thread(lambda: dask.Client(address, **options)).result(2 * _CONNECT_S)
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


def _in_thread(function: Callable[[], Any]) -> Future[Any]:
    """One that may never return, and must not keep the command from ending."""
    outcome = Future[Any]()

    def call() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs a traceback for each loss, which the run explains in its own words."""
    with contextlib.ExitStack() as scope:
        # Dask gives the second a level of its own.
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            scope.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield
