"""The workflows of abilities.py, in LangGraph. They keep to what releases since 0.4 all have."""

import operator
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import interrupt
from pydantic import BaseModel, create_model

from resumebench.scenarios.subjects.abilities import ORDERS, SCHEMAS
from resumebench.scenarios.subjects.interface import Probe, Setup
from resumebench.scenarios.subjects.langgraph.gate import emit_once

Update = dict[str, Any]


class Progress(TypedDict, total=False):
    run: str
    done: Annotated[list[str], operator.add]
    answers: Annotated[dict[str, Any], operator.or_]


class Chat(Progress, total=False):
    messages: Annotated[list[Any], add_messages]


class Inner(TypedDict, total=False):
    """Without `done`, which a subgraph would hand back to its parent's reducer a second time."""

    run: str
    answers: Annotated[dict[str, Any], operator.or_]


class Declared(BaseModel):
    run: str
    done: Annotated[list[str], operator.add] = []
    answers: Annotated[dict[str, Any], operator.or_] = {}


class Noted(Declared):
    notes: list[str] = []


class Workflows:
    """One method per workflow, which returns its builder."""

    def __init__(self, setup: Setup, probe: Probe) -> None:
        self._setup = setup
        self._probe = probe

    def preamble(self) -> Any:
        def pay(state: Any) -> Update:
            if self._setup.gate == "resumegate":
                emit_once(self._probe, state["run"], "ask", None, idempotent=False)
            else:
                self._probe.emit(state["run"], "ask")
            return self._carry(state, pay=interrupt("Pay?"))

        return self._line(Progress, pay=pay)

    def two_questions(self) -> Any:
        return self._line(Progress, pay=self._asking("pay"), ship=self._asking("ship"))

    def two_in_one_step(self) -> Any:
        def both(state: Any) -> Update:
            return self._carry(state, pay=interrupt("Pay?"), ship=interrupt("Ship?"))

        return self._line(Progress, both=both)

    def parallel_questions(self) -> Any:
        builder = self._line(Progress, pay=self._asking("pay"))
        builder.add_node("ship", self._asking("ship")).add_edge("s1", "ship")
        return builder.add_node("close", self._step("close")).add_edge(["pay", "ship"], "close")

    def invalid_write(self) -> Any:
        return self._line(Noted, spoil=self._step("spoil", notes=["ok", None]))

    def breakpoint(self) -> Any:
        return self._line(Progress, pay=lambda state: self._carry(state, pay=True))

    def nested(self) -> Any:
        inner: Any = StateGraph(Inner)
        inner.add_node("pay", self._asking("pay")).add_edge(START, "pay")
        return self._line(Progress, inner=inner.compile())

    def nested_steps(self) -> Any:
        inner: Any = StateGraph(Inner)
        inner.add_sequence([("s2", self._step("s2")), ("pay", self._asking("pay"))])
        return self._line(Progress, inner=inner.add_edge(START, "s2").compile())

    def changing_question(self) -> Any:
        proposed: set[str] = set()

        def pay(state: Any) -> Update:
            amount = 9000 if state["run"] in proposed else 9
            proposed.add(state["run"])
            if self._setup.gate == "resumegate":
                from resumegate import ask

                ask(amount)
            else:
                interrupt(amount)
            return self._carry(state, pay=amount)

        return self._line(Progress, pay=pay)

    def order(self) -> Any:
        schema = self._setup.options["schema"]
        fields: Any = {name: (type(value), value) for name, value in SCHEMAS[schema].items()}

        def pay(state: Any) -> Update:
            update = self._carry(state, pay=interrupt("Pay?"))
            self._probe.emit(state.run, "invoice", {name: getattr(state, name) for name in fields})
            return update

        model = create_model("Order", __base__=Declared, **fields)
        return self._line(model, s1=self._step("s1", **ORDERS[schema]), pay=pay)

    def chat(self) -> Any:
        from langchain_core.messages import AIMessage

        def pay(state: Any) -> Update:
            return {**self._carry(state, pay=interrupt("Pay?")), "messages": [AIMessage("Paid.")]}

        return self._line(Chat, pay=pay)

    def _line(self, schema: Any, **nodes: Any) -> Any:
        builder = StateGraph(schema)
        builder.add_sequence(list({"s1": self._step("s1"), **nodes}.items()))
        return builder.add_edge(START, "s1")

    def _step(self, name: str, **update: Any) -> Callable[[Any], Update]:
        def node(state: Any) -> Update:
            self._probe.emit(_run(state), name)
            return {"done": [name], **update}

        return node

    def _asking(self, name: str) -> Callable[[Any], Update]:
        return lambda state: self._carry(state, **{name: interrupt(f"{name.capitalize()}?")})

    def _carry(self, state: Any, **answers: Any) -> Update:
        self._probe.work(_run(state))
        for step, answer in answers.items():
            self._probe.emit(_run(state), step, answer)
        return {"done": list(answers), "answers": answers}


def _run(state: Any) -> str:
    return str(state.run if isinstance(state, Declared) else state["run"])


def build(setup: Setup, probe: Probe, saver: Any) -> Any:
    workflow = setup.options["workflow"]
    builder = getattr(Workflows(setup, probe), workflow)()
    stops = ["pay"] if workflow == "breakpoint" else None
    return builder.compile(checkpointer=saver, interrupt_before=stops)
