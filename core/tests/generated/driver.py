"""Plays a thread's clients until its run has ended and its faults have struck.

All that it remembers is in the ledger, so after a kill the next process goes on from there.
"""

import random
from contextlib import suppress
from dataclasses import replace

from langgraph.errors import InvalidUpdateError
from langgraph.types import Command

from generated import oracle
from generated.build import other_graph, renamable
from generated.faults import BETWEEN_CALLS
from generated.honest_operator import name_in, settle
from generated.shapes import Graph, Node, has_bare_effect, parts
from resumegate import InDoubt, Refused, TicketRequired, gated

_MOST_IDLE_TURNS = 12
_MOST_RUNS = 3
_ENDED = ("finished", "unknown")


def says_yes(seed, site):
    return random.Random(f"{seed} {site}").random() < 0.85


class Driver:
    def __init__(self, worker):
        self.worker, self.case, self.ledger = worker, worker.case, worker.ledger

    def play(self):
        idle_turns, progress = 0, None
        while not self._cannot_go_on() and self._turn():
            now = {e.site for e in self.ledger.of("entered", "done", "received", "result")}
            now = (
                now,
                len(self.ledger.of("fault")),
                {e.key for e in self.ledger.of("resolve", "retry")},
            )
            idle_turns, progress = idle_turns + 1 if now == progress else 0, now
            if idle_turns > _MOST_IDLE_TURNS:
                last = self.ledger.of("status", "refused", "raised")[-2:]
                self._find("stuck", "; ".join(str(vars(entry)) for entry in last))

    def _cannot_go_on(self):
        return any(finding.kind in ("error", "stuck") for finding in self.ledger.of("finding"))

    def _find(self, kind, detail):
        self.ledger.add("finding", kind=kind, detail=detail)

    def _turn(self):
        """Look at the thread and make one call. False when there is nothing left to do."""
        self.random = random.Random(f"{self.case.seed} {len(self.ledger.of('status'))}")
        if not self.ledger.of("input"):
            self._start()
            return True
        try:
            status = self.worker.status()
        except Refused as refusal:
            self.ledger.add("status", state=f"refused: {refusal}")
            self._roll_back()
            return True
        doubts = [(doubt.node, doubt.once, doubt.key) for doubt in status.doubts]
        self.ledger.add("status", state=status.state, next=status.next, doubts=doubts)
        if sites := [question.value for question in status.questions if not question.breakpoint]:
            self.ledger.add("shown", sites=sites)
        self._check_what_is_shown(status)
        if kind := self.worker.faults.strikes(*BETWEEN_CALLS):
            self._disturb(kind, status)
        elif status.state in _ENDED and not status.doubts:
            runs = len(self.ledger.of("input"))
            if self.ledger.of("entered") and (not self.worker.faults.next or runs >= _MOST_RUNS):
                return False
            self._start()
        elif (refusal := self._go_on(status)) and not isinstance(refusal, InDoubt):
            self._roll_back()
        return True

    def _check_what_is_shown(self, status):
        """A timer that calls `stalled()` must learn of all that the ledger knows to be stuck."""
        is_stalled, shown = self.worker.is_stalled(), {doubt.key for doubt in status.doubts}
        for call in oracle.open_calls(self.ledger.entries):
            # Its node is about to make an idempotent call again, which needs no operator.
            mends_itself = call.kind == "idempotent" and status.state in ("interrupted", "in_doubt")
            if not is_stalled or not (mends_itself or (call.key in shown if call.key else shown)):
                self._find("unseen doubt", f"{call.site} is open, and the run is {status.state}")
        waits = status.state == "parked" and self._waits_for_a_person(status)
        is_over = status.state in _ENDED and self._may_be_over()
        if not (is_stalled or waits or is_over):
            self._find("unseen stop", f"the run stopped short, and is {status.state}")

    def _waits_for_a_person(self, status):
        """A run that merely stopped between two steps must not pass for one at a breakpoint."""
        if any(not question.breakpoint for question in status.questions):
            return True
        nodes = parts(self.case.root, Node)
        if self._in_this_run("edit") or any(node.pause == "after" for node in nodes):
            return bool(status.questions)
        names = {name_in(path) for path in status.next}
        ahead = parts(tuple(node for node in nodes if node.name in names), Node)
        return bool(status.questions) and any(node.pause for node in ahead)

    def _in_this_run(self, what):
        return [entry for entry in oracle.this_run(self.ledger.entries)[1] if entry.what == what]

    def _may_be_over(self):
        if not self.ledger.of("entered") or oracle.has_ended(self.case, self.ledger.entries):
            return True
        # An edit can leave nothing to run, and an operator can stand in for the last node.
        resolved = {entry.node for entry in self._in_this_run("resolve") if not entry.once}
        steered = self._in_this_run("edit") or oracle.last_node(self.case) in resolved
        return steered and not self.worker.stock_state().next

    def _start(self):
        run = len(self.ledger.of("input")) + 1
        self.ledger.add("input", run=run)
        refusal = self.worker.send({"where": f"r{run}"})
        if refusal and not isinstance(refusal, InDoubt):
            self._roll_back()

    def _go_on(self, status):
        if status.state == "interrupted":
            return self._recover()
        if status.state == "parked" and not (status.doubts and self.random.random() < 0.3):
            return self._answer(status.questions)
        return settle(self.worker, status.doubts)

    def _recover(self):
        answers = self.ledger.of("answer")
        if answers and self.random.random() < 0.2:
            answer = answers[-1].answer
            self.ledger.add("resend", answer=answer)
            if not self.worker.send(Command(resume={answer["ticket"]: answer})):
                return None
        self.ledger.add("recover")
        return self.worker.operate("recover")

    def _new_answer(self, ticket, site, yes):
        number = len(self.ledger.of("answer"))
        answer = {"question": site, "ticket": ticket, "yes": yes, "number": number}
        self.ledger.add("answer", answer=answer)
        return answer

    def _resume(self, questions):
        resume = {}
        for question in questions:
            if question.breakpoint:
                self.ledger.add("pass", node=question.node)
                resume[question.ticket] = True
            else:
                yes = says_yes(self.case.seed, question.value)
                resume[question.ticket] = self._new_answer(question.ticket, question.value, yes)
        return resume

    def _answer(self, questions):
        questions = sorted(questions, key=lambda question: (question.node, str(question.value)))
        chosen = questions if self.random.random() < 0.4 else [self.random.choice(questions)]
        asked = [question for question in chosen if not question.breakpoint]
        if asked and self.worker.faults.strikes("racing answers"):
            return self.worker.race([Command(resume=self._resume(asked)) for _ in range(2)])
        resume = self._resume(chosen)
        if len(questions) == 1 and not asked and self.random.random() < 0.5:
            refusal = self.worker.send(None)
            if not isinstance(refusal, TicketRequired):
                return refusal
        answers = [answer for answer in resume.values() if answer is not True]
        return self.worker.send(Command(resume=resume), answers)

    def _disturb(self, kind, status):
        worker, release = self.worker, self.worker.release
        match kind:
            case "duplicate answer" | "late answer":
                self._answer_again(status, same=kind == "duplicate answer")
            case "new input":
                self._start()
            case "edit":
                self._edit()
            case "prune" | "prune by another graph":
                app = worker.app if kind == "prune" else gated(other_graph(worker.database.saver))
                with worker.calling():
                    worker.database.call(app, "prune", 0)
            case "deploy: edges":
                worker.deploy(replace(release, joins=not release.joins))
            case "deploy: replay_safe" if not self._has_unstored_effect():
                worker.deploy(replace(release, all_safe=True))
            case "deploy: rename" if (names := renamable(self.case)) and not self._renamed():
                pending = [name for name in names if name in "/".join(status.next).split("/")]
                worker.deploy(replace(release, renamed=self.random.choice(names + 2 * pending)))

    def _has_unstored_effect(self):
        """Under checkpointer=False an effect cannot move into `once`."""
        return any(g.saver == "none" and has_bare_effect(g) for g in parts(self.case.root, Graph))

    def _renamed(self):
        return max((deploy.release["renamed"] for deploy in self.ledger.of("deploy")), default="")

    def _roll_back(self):
        """A run that needs the other name of a renamed node gets that release back."""
        if name := self._renamed():
            release = self.worker.release
            self.worker.deploy(replace(release, renamed="" if release.renamed else name))

    def _answer_again(self, status, same):
        still_open = {question.ticket for question in status.questions}
        sent = [e.answer for e in self.ledger.of("answer") if e.answer["ticket"] not in still_open]
        if not sent:
            return
        answer = self.random.choice(sent)
        if same:
            self.ledger.add("resend", answer=answer)
        else:
            answer = self._new_answer(answer["ticket"], answer["question"], not answer["yes"])
        self.worker.send(Command(resume={answer["ticket"]: answer}), [] if same else [answer])

    def _edit(self):
        """A reviewer's note. LangGraph guesses which node wrote it, and runs what follows that."""
        worker, number = self.worker, len(self.ledger.of("edit"))
        before = worker.stock_state()
        if not isinstance(self.case.root, Graph) or "where" not in before.values:
            return
        edit = {"number": number, "run": oracle.run_of(before.values["where"])}
        self.ledger.add("edit", **edit, rewinds=True)
        with worker.calling(), suppress(InvalidUpdateError):
            worker.database.call(worker.app, "update_state", worker.config, {"log": ["a note"]})
        added = set(worker.stock_state().next) - {task.name for task in before.tasks}
        self.ledger.add("edit", **edit, rewinds=bool(added))
