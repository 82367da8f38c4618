"""The code of a generated node. It is written once, as coroutines that never wait when sync."""

import asyncio
from dataclasses import dataclass
from functools import partial

from langchain_core.messages import AIMessage
from langgraph.config import get_config, get_stream_writer
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import interrupt

import resumegate
from generated.faults import Faults
from generated.ledger import Ledger, items_of, run_of
from generated.receiver import Declined, Receiver
from generated.shapes import Call, Caught, Effect, Flaky, Question, Tasks

OWN_ERRORS = (ConnectionError, TimeoutError, Declined)


@dataclass
class World:
    """What the nodes reach outside their graph."""

    ledger: Ledger
    faults: Faults
    is_gated: bool = True
    in_parity: bool = False

    def __post_init__(self):
        self.receiver = Receiver(self.ledger, self.faults)
        self.at_work = []


def without_loop(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("a sync node waited")


@dataclass
class Visit:
    """One execution of a node's steps."""

    world: World
    where: str
    is_async: bool
    callees: dict
    wraps_bare: bool
    approval: str | None = None
    approved: bool = True

    async def run(self, node):
        """Returns what the node adds to the state's log."""
        world, site = self.world, f"{self.where}/{node.name}"
        world.at_work.append(site)
        try:
            world.ledger.add("entered", site=site)
            world.faults.in_node()
            log = [site]
            for step in node.steps:
                log += await self.step(step)
            if world.in_parity:
                get_stream_writer()(site)
                log.append(AIMessage(site, id=site))
            world.ledger.add("done", site=site)
            world.faults.in_node()
            return log
        finally:
            world.at_work.remove(site)

    async def step(self, step):
        match step:
            case Question():
                return self.question(step)
            case Effect() if self.approved:
                await self.effect(step)
            case Flaky():
                self.flaky(step)
            case Caught():
                return await self.caught(step)
            case Tasks():
                futures = [self.callees[node.name](self.where) for node in step.nodes]
                if self.is_async:
                    logs = await asyncio.gather(*futures)  # Under astream_events, 1.2.9 gives None.
                    return [line for log in logs for line in log or ()]
                return [line for future in futures for line in future.result()]
            case Call():
                callee, state = self.callees[step.callee.name], {"where": self.where}
                output = await callee.ainvoke(state) if self.is_async else callee.invoke(state)
                return (output or {}).get("log", [])
        return []

    def question(self, step):
        site = f"{self.where}/{step.name}"
        try:
            asks = step.bound and self.world.is_gated
            answer = resumegate.ask(site, answer_type=dict) if asks else interrupt(site)
        except GraphInterrupt as pause:
            for asked in pause.args[0]:
                self.world.ledger.add("asked", site=site, id=asked.id)
            raise
        self.world.ledger.add("received", site=site, answer=answer)
        self.approval, self.approved = site, answer["yes"]
        return [f"{site}: {answer['yes']}"]

    async def effect(self, step):
        world, site, config = self.world, f"{self.where}/{step.name}", get_config()["configurable"]
        kind = "once" if step.kind == "bare" and self.wraps_bare else step.kind
        identity = {
            "": None,
            "thread": step.name,
            "item": f"{step.name} of r{run_of(site)}{items_of(site)}",
        }[step.identity]
        call = partial(
            world.receiver.acall if self.is_async else world.receiver.call,
            site=site,
            kind=kind,
            identity=identity,
            approval=self.approval,
            task=config["checkpoint_ns"],
            checkpoint=config["checkpoint_map"].get(""),
        )
        if kind == "bare" or not world.is_gated:
            await call(None) if self.is_async else call(None)
            return
        name = "pay" if step.shares_name else step.name
        options = {"idempotent": kind == "idempotent"}
        if step.shares_name:
            options["details"] = {
                "step": step.name,
                "item": step.identity != "thread" and items_of(site),
            }
        if identity:
            options["identity"] = identity
        if step.no_effect:
            options["no_effect"] = (Declined,)
        try:
            if self.is_async:
                receipt = await resumegate.aonce(name, call, **options)
            else:
                receipt = resumegate.once(name, call, **options)
        except resumegate.AlreadyAnswered:  # It was made, and its result has been pruned.
            made = (c.site for c in world.ledger.of("call") if c.applied and c.identity == identity)
            receipt = next(made, site) if identity else "the pruned result of another call"
        world.ledger.add("result", site=site, identity=identity, receipt=receipt)

    def flaky(self, step):
        ledger, site = self.world.ledger, f"{self.where}/{step.name}"
        is_due = step.in_parity or not self.world.in_parity
        if is_due and all(entry.site != site for entry in ledger.of("flaked")):
            ledger.add("flaked", site=site)
            raise ConnectionError(site)

    async def caught(self, step):
        errors = Exception if step.everything else OWN_ERRORS
        try:
            return await self.step(step.step)
        except GraphBubbleUp:
            raise
        except errors as error:
            self.world.ledger.add("caught", error=type(error).__name__)
            return ["failed"]
