"""One refund desk behind each gate, with the same few calls, so that one test can run on both.

A desk asks whether to refund `cents`, and on a yes runs `work(pay)`. `pay` is the gate's `once`.
"""

import asyncio
from contextlib import ExitStack, contextmanager

from gate_rig import Client
from gate_workflows import chain
from langgraph.types import Command

from resumegate import Approvals, Expired, aonce, ask, once


class Desk:
    """`seen` has what `pay` returned, and `heard` the answers that reached the workflow."""

    def __init__(self, site, work, asking):
        self.site, self.work, self.asking = site, work, asking
        self.seen, self.heard, self.details = [], [], {}

    def refund(self, run, **details):
        """Ask, and return the ticket."""
        self.details[run] = {"cents": 250, **details}
        return self._ask(run)

    def approve(self, run, **details):
        self.answer(run, self.refund(run, **details))

    def _decided(self, run, answer, call):
        self.heard.append(answer)

        def pay(bank, name="refund", **options):
            self.seen.append(call(name, bank, **{"details": self.details[run], **options}))

        if answer:
            self.work(pay)

    def doubt(self, run):
        [doubt] = self.stalled()[run].doubts
        return doubt

    def audit(self):
        async def collect():
            return [entry async for entry in self.client.graph.aaudit()]

        return self.client.run(collect()) if self.client.run else list(self.client.graph.audit())

    def stored(self):
        """All that the database holds, as text."""
        if not self.site.dsn:
            return "".join(f.read_bytes().decode("latin-1") for f in self.site.folder.glob("db*"))
        tables = self.site.sql(
            "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        )
        return repr([self.site.sql(f"SELECT * FROM {table}") for (table,) in tables])

    def age_calls(self, seconds):
        ms = seconds * 1000
        self.site.sql(
            f"UPDATE {self.prefix}receipts SET keyed_ms = keyed_ms - {ms}, at_ms = at_ms - {ms}"
        )

    def __getattr__(self, name):
        return getattr(self.client, name)


class GraphDesk(Desk):
    prefix = "resumegate_"

    def __init__(self, site, stack, work, asking, options):
        super().__init__(site, work, asking)

        def call(name, bank, **how):
            return (
                asyncio.run(aonce(name, bank, **how)) if site.is_async else once(name, bank, **how)
            )

        def pay(state, config):
            run = config["configurable"]["thread_id"]
            try:
                answer = ask(self.details[run], **asking)
            except Expired:
                answer = False
            self._decided(run, answer, call)

        self.client = stack.enter_context(
            site.open(chain(pay).compile, replay_safe=True, **options)
        )

    def _ask(self, run):
        return self.client.invoke({"log": []}, _config(run))["__interrupt__"][0].id

    def answer(self, run, ticket, answer=True, by=None):
        self.client.invoke(Command(resume={ticket: answer}), _config(run, by))

    def new_message(self, run):
        self._ask(run)

    def resolve(self, run, key, result):
        self.client.resolve(_config(run), result, key=key, go_on=False)

    def retry(self, run, key):
        self.client.retry(_config(run), key=key, go_on=False)

    def log(self, run):
        return self.client.answer_log(_config(run))

    def __getattr__(self, name):
        if name in ("status", "cancel", "forget", "withdraw"):
            return lambda run, *more: getattr(self.client, name)(_config(run), *more)
        return super().__getattr__(name)


class ApprovalsDesk(Desk):
    prefix = "resumegate_approvals_"

    def __init__(self, site, stack, work, asking, options):
        super().__init__(site, work, asking)
        self.approvals = Approvals(site.dsn or site.folder / "db", **options)
        stack.callback(self.approvals.close)
        self.client = Client(self.approvals, asyncio.run if site.is_async else None)
        self._questions = 0

    def _ask(self, run):
        self._questions += 1
        ticket, details = f"{self._questions:032x}", self.details[run]
        self.client.ask(run, ticket, details, permits=("refund", details), **self.asking)
        return ticket

    def answer(self, run, ticket, answer=True, by=None):
        def call(name, bank, **how):
            return self.client.once(
                None, ticket, bank, name=name, needs_approval=name == "refund", **how
            )

        block = self.approvals.answer(run, ticket, answer, by=by, permits=bool(answer))

        async def in_a_task():
            async with block:
                await asyncio.to_thread(self._decided, run, answer, call)

        if self.site.is_async:
            return asyncio.run(in_a_task())
        with block:
            return self._decided(run, answer, call)

    def new_message(self, run):
        with self.approvals.turn(run):
            pass

    def sweep(self):
        return self.client.sweep(self.answer)


def _config(run, by=None):
    return {"configurable": {"thread_id": run}, "metadata": {"answered_by": by}}


@contextmanager
def opening(desk_class, site):
    with ExitStack() as stack:
        yield lambda work, asking=None, **options: desk_class(
            site, stack, work, asking or {}, options
        )
