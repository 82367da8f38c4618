"""DBOS as a subject. A run waits in `recv`, in the process that started it; an answer is a `send`.

Every worker is an executor of its own. One that waits on a run whose executor is dead has DBOS
recover that executor, as Conductor would.
"""

import contextvars
import itertools
import re
import secrets
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

from dbos import DBOS, SetWorkflowID
from dbos import error as dbos_error
from psycopg.conninfo import conninfo_to_dict

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.dbos.conductor import Conductor
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State
from resumebench.scenarios.subjects.plans import (
    BEHIND_QUESTION,
    Effects,
    named_question,
    steps_of,
)

_VERSION = "1"  # an executor runs only the workflows of its own application version
_POLL_S = 0.02  # DBOS's own default for SQLite is a second
_POLLS_PER_SUSPICION = 5
_QUEUE_POLL_S = 0.1
_RETRY_S = 0.1
_LONGEST_WAIT_S = 20
_QUESTION_S = 24 * 3600
_FORK_MARK = "~"
_IN_WORKFLOW = "questions are put by workflow code, never inside a step"
_ABILITIES = Abilities(
    workflows=("two_questions",),
    lacks={
        "preamble": _IN_WORKFLOW,
        "two_in_one_step": _IN_WORKFLOW,
        "invalid_write": "it stores each step's result, and has no state with a schema",
        "order": "it stores each step's result, and has no state with a schema",
    },
)


def _register(probe: Probe) -> Any:
    def as_step(name: str) -> Any:
        def perform(answer: Any = None, node_ms: float = 0) -> Any:
            run, _, branch = DBOS.workflow_id.partition(_FORK_MARK)
            Effects(probe, run, branch).perform(name, answer, node_ms)
            return answer

        return DBOS.step(name=name, retries_allowed=True, interval_seconds=_RETRY_S)(perform)

    performers = {name: as_step(name) for name in ("s1", "s2", *BEHIND_QUESTION)}

    def order(steps: Sequence[str]) -> None:
        for name in steps:
            message = {}
            if name in BEHIND_QUESTION:
                DBOS.set_event("question", name)
                message = DBOS.recv(name, _QUESTION_S)
            performers[name](**message)
        probe.point(DBOS.workflow_id.partition(_FORK_MARK)[0], "steps recorded")

    return DBOS.workflow(name="order")(order)


def _database(setup: Setup) -> dict[str, Any]:
    if setup.backend == "sqlite":
        return {"system_database_url": f"sqlite:///{setup.address}"}
    parts = conninfo_to_dict(setup.address)
    name = str(parts.pop("dbname", None) or parts.get("user", "postgres"))
    return {
        "system_database_url": f"postgresql:///{quote(name)}?{urlencode(parts)}",
        "dbos_system_schema": re.findall(r"search_path=(\w+)", str(parts["options"]))[-1],
    }


class Dbos:
    recovers_in_bulk = True

    def __init__(self, setup: Setup, probe: Probe, queued: bool = False) -> None:
        self._queued = queued
        self._steps = steps_of(setup, _ABILITIES.workflows)
        self._probe = probe
        self._executor = secrets.token_hex(8)  # and the name of the queue that it sends work to
        self._dbos = DBOS(
            config={
                "name": "resumebench",
                "application_version": _VERSION,
                "executor_id": self._executor,
                "notification_listener_polling_interval_sec": _POLL_S,
                "enable_otlp": False,
                "run_admin_server": False,
                "log_level": "WARNING",
                **_database(setup),
            }
        )
        self._order = _register(probe)
        DBOS.listen_queues([self._executor])
        DBOS.launch()
        self._conductor = Conductor(self._dbos, self._executor, probe)
        if queued:
            self._own_queue()

    def abilities(self) -> Abilities:
        return _ABILITIES

    def start(self, run: str) -> State:
        def begin() -> None:
            with SetWorkflowID(run):
                if self._queued:
                    DBOS.enqueue_workflow(self._executor, self._order, self._steps)
                else:
                    DBOS.start_workflow(self._order, self._steps)

        # A restarted process recovers before it serves. Here that order matters: starting a run
        # again records the caller as its executor, without executing it.
        self._see_to(run, DBOS.get_workflow_status(run))
        with Effects(self._probe, run).operation("start_workflow"):
            contextvars.Context().run(begin)  # the workflow outlives this call and its context
        return self._await_rest(run)

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        return self._answer(run, run, named_question(self._steps, question), answer)

    def recover(self, run: str) -> State:
        return self._await_rest(run)

    def inspect(self, run: str) -> State:
        return self._read(run)[1]

    def bookmark(self, run: str) -> dict[str, Any]:
        asked = [s for s in DBOS.list_workflow_steps(run) if s["function_name"] == "DBOS.setEvent"]
        return {"step": asked[-1]["function_id"] + 1, "question": self.inspect(run).questions[0]}

    def fork(self, run: str, bookmark: Any, answer: Any, branch: str) -> State:
        fork = f"{run}{_FORK_MARK}{branch}"
        try:
            with SetWorkflowID(fork):
                how = {"application_version": _VERSION, "queue_name": self._own_queue()}
                DBOS.fork_workflow(run, bookmark["step"], **how)
        except Exception as error:
            if DBOS.get_workflow_status(fork) is None:
                raise
            raise Refusal(error) from error  # the id is taken
        return self._answer(run, fork, bookmark["question"], answer)

    def _answer(self, run: str, workflow: str, question: str, answer: Any) -> State:
        message = {"answer": answer, "node_ms": self._probe.node_ms(run)}
        try:
            with Effects(self._probe, run).operation("send"):
                DBOS.send(workflow, message, question)
        except dbos_error.DBOSNonExistentWorkflowError as refusal:
            raise Refusal(refusal) from refusal
        return self._await_rest(workflow, question, message["node_ms"])

    def _await_rest(self, workflow: str, answered: str = "", node_ms: float = 0) -> State:
        until_s = time.monotonic() + _LONGEST_WAIT_S + node_ms / 1000
        for polls in itertools.count(1):
            status, state = self._read(workflow)
            busy = state.status == "running" or answered in state.questions
            if not busy or time.monotonic() > until_s:
                break
            if status.status not in ("ENQUEUED", "PENDING", "SUCCESS"):
                raise RuntimeError(f"the workflow is {status.status}: {status.error}")
            if polls % _POLLS_PER_SUSPICION == 0:
                self._see_to(workflow, status)
            time.sleep(_POLL_S)
        return state

    def _see_to(self, workflow: str, status: Any) -> None:
        """Do for a run that does not move what a deployment would, and no more."""
        if status and status.status == "PENDING":
            self._conductor.recover_if_dead(status.executor_id, workflow.partition(_FORK_MARK)[0])
        elif status and status.status == "ENQUEUED":
            # A deployment's executors share their queues. Ours listen to another's only now, so
            # that the process which an experiment pauses or kills is the one at work.
            self._dbos._listening_queues = list({*self._dbos._listening_queues, status.queue_name})

    def _own_queue(self) -> str:
        """Registered on first use, so that idle workers do not poll."""
        DBOS.register_queue(self._executor, polling_interval_sec=_QUEUE_POLL_S)
        return self._executor

    def _read(self, workflow: str) -> tuple[Any, State]:
        if (status := DBOS.get_workflow_status(workflow)) is None:
            return None, State("unknown")
        records = DBOS.list_workflow_steps(workflow)
        names = [record["function_name"] for record in records]
        results = {
            record["function_name"]: record["output"]
            for record in records
            if record["function_name"] in self._steps and not record["error"]
        }
        answers = {step: answer for step, answer in results.items() if step in BEHIND_QUESTION}
        if names.count("DBOS.setEvent") > names.count("DBOS.recv"):
            waiting = [step for step in self._steps if step not in results]
            return status, State("parked", waiting[:1], answers, list(results))
        finished = status.status == "SUCCESS"
        return status, State("finished" if finished else "running", (), answers, list(results))


def open(setup: Setup, probe: Probe) -> Dbos:
    return Dbos(setup, probe)
