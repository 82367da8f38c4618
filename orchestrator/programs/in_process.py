"""A user's Python code, imported by our workers with its effects replaced."""

from collections.abc import Collection

from resumebench.analysis.history import Call, Role
from resumebench.errors import BadInput, CallFailed, WorkerDied, WorkerHung
from resumebench.hosts.backends import backend_named
from resumebench.hosts.connection import Connection
from resumebench.orchestrator.lab import Arm, Crew, Lab, Worker
from resumebench.orchestrator.lab.templates import Installed
from resumebench.orchestrator.programs.abilities import OF_WORKERS
from resumebench.orchestrator.programs.contacts import Seen
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.options import Options, describe, with_kept
from resumebench.orchestrator.programs.own import MOST_QUESTIONS, OwnProgram, PlainRun
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.programs.placing import placed
from resumebench.orchestrator.workflow.client import Client
from resumebench.secrets import redact
from resumebench.spelling import unknown

_TOLD = {
    "stubs",
    "effect_keys",
    "waived",
    "config",
    "context",
    "keep_saver",
    "returns",
    "factories",
    "statuses",
    "model",
}
# The user's code or options, and the gate's refusal of their graph, saver or LangGraph.
_THE_USERS = ("WorkflowError", "Unsupported")
_LOOK_S = 5


class InProcess(OwnProgram):
    warning = (
        "The effects are replaced. All other code runs many times: confined, in a copy of the "
        "project, unless --unconfined is given."
    )
    remedy_for_memory = (
        "Script the model, and if the code remembers what it has paid, put {thread_id} in the ids "
        "of --input"
    )

    @classmethod
    def complete(cls, given: Options) -> Options:
        return with_kept(given)

    @classmethod
    def describe(cls, options: Options) -> Description:
        return describe(options)

    def abilities(self, arm: Arm) -> set[str]:
        found = super().abilities(arm) | OF_WORKERS
        kept = self.description.keep_saver
        return found - {"own stores"} if kept else found | backend_named(arm.backend).abilities

    def fit(self, arm: Arm) -> Arm:
        described, routes = self.description, self.description.routes
        arm = arm.told(
            **described.model_dump(include=_TOLD),
            input=[described.input, *described.more_inputs][arm.options.get("input_number", 1) - 1],
            inputs=[described.input, *described.more_inputs],
            name=described.target.rpartition(":")[2],
            effects={name: r for name, r in described.effects.items() if name not in routes},
            routes=routes,
            receiver=self._has_receiver(),
            key=described.key or ("idempotency_key" if arm.idempotent else ""),
        )
        return super().fit(arm)

    def unsupported(self, arm: Arm, chosen: Collection[str]) -> str | None:
        if (routes := self.description.routes) and not self._has_receiver():
            return (
                f"nothing points the workflow at the receiver, so {routes[0]} would go to the real "
                "one. Add --env NAME={receiver}, with the variable that has its URL"
            )
        return super().unsupported(arm, chosen)

    def require_asked(self, run: PlainRun) -> None:
        described = self.description
        known = sorted({*described.effects, *(e.step for e in run.history.emissions)})
        for option, names in (("--always", described.always), ("--fires", described.fires)):
            if strange := [name for name in names if name not in known]:
                raise BadInput(f"{option}: {unknown('effect', strange[0], known)}")

    def why_silent(self, effects: str, hint: str) -> str:
        return (
            f"{effects} never fired in a plain run, so the check stopped there. "
            + (hint or "Is the name right, and do --input and --answer lead to it?")
            + " --answer is the yes, and a no goes in --reject."
        )

    def open_worker(self, crew: Crew) -> Worker:
        """What fails as the first workers open is blamed on the right party."""
        importing = f"Importing {self.description.target}"
        try:
            return crew.worker(Role.OWNER)
        except CallFailed as error:
            if error.raised in _THE_USERS:
                raise BadInput(error.said) from None
            raise
        except WorkerDied as error:
            raise BadInput(f"{importing} ends its process: {error.without_log()}") from None
        except WorkerHung as error:
            raise BadInput(
                f"{importing} hangs, or is slow. Each process of the check imports it, so move "
                "slow work into the node that needs it, or raise the limit with "
                f"--set timeout_s=SECONDS.\n{error.without_log()}"
            ) from None

    def answer_all(self, crew: Crew, worker: Worker) -> Seen:
        """A plain run, and what the code reached for in it."""
        try:
            self._answer_all(crew, worker)
        except BadInput as error:
            raise BadInput("\n".join([str(error), *_seen(worker).notes()])) from None
        return _seen(worker)

    def hint_for(self, call: Call, crew: Crew) -> str:
        """What to add to the error of a request that failed in a plain run."""
        if "NoneType" in call.error and crew.trial.emissions:
            return "\nA replaced effect returns None, unless --returns JSON gives it a value."
        return ""

    def _answer_all(self, crew: Crew, worker: Worker) -> None:
        target = self.description.target
        client = Client.begin(crew, OwnWorkflow(crew.arm, self.description))
        for number, request in enumerate(client.walk(worker)):
            doing = f"answer {number}" if number else "its input"
            if not request.ends_within(worker.timeout_s):
                look = worker.call("whereabouts")
                where = look.wait().value if look.ends_within(_LOOK_S) else ""
                raise BadInput(
                    f"{target} hangs in a plain run: no reply to {doing} after "
                    f"{crew.arm.timeout_s:g} s. If it is only slow, raise the limit with --set "
                    "timeout_s=SECONDS." + (f" It stands at:\n{redact(where)}" if where else "")
                )
            try:
                call = request.wait()
            except WorkerDied as error:
                death = error.without_log()
                raise BadInput(f"{target} ended its process in a plain run: {death}") from None
            if call.status != "ok":
                hint, account = self.hint_for(call, crew), worker.call("last_error").value()
                told = f"{target} failed on {doing}, in a plain run.\n{account or call.error}{hint}"
                raise BadInput(redact(told))
            if call.state and call.args.get("question") in call.state.questions:
                return  # the control reports it
            if number >= MOST_QUESTIONS and call.state and call.state.questions:
                node, anew = call.state.detail["node"], call.state.detail.get("anew")
                why = f'Does node "{node}" accept the last --answer?'
                raise BadInput(
                    f"{target} still asks after {MOST_QUESTIONS} answers, which is the limit. "
                    + (f'The gate says of node "{node}": {anew}' if anew else why)
                )

    def _has_receiver(self) -> bool:
        texts = self.description.model_dump_json(
            include={"env", "input", "more_inputs", "config", "context"}
        )
        return "{receiver}" in texts

    def _install(self, lab: Lab, connection: Connection, overlay: tuple[str, ...]) -> Installed:
        installed = super()._install(lab, connection, overlay)
        return placed(installed, lab, self.description)


def _seen(worker: Worker) -> Seen:
    if worker.process.ended or not (look := worker.call("seen")).ends_within(_LOOK_S):
        return Seen()
    return Seen(**look.value())
