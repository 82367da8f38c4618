"""The AG-UI protocol: every request is a run, and its reply is a stream of events."""

from typing import Any

import httpx

from resumebench.scenarios.service.clients.protocol import Run, Seen
from resumebench.scenarios.service.curl import shown_reply
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.placeholders import fill_json
from resumebench.scenarios.service.web import ServiceError, Unreadable, documents


class AgUi:
    def __init__(self, service: Service) -> None:
        self._service = service

    def start(self, http: httpx.Client, run: Run) -> Seen:
        return self._run(http, run, state=fill_json(self._service.input, run.values()))

    def answer(self, http: httpx.Client, run: Run, question: Any, answer: Any) -> Seen:
        resume = {"interruptId": question, "status": "resolved", "payload": answer}
        return self._run(http, run, resume=[resume])

    def status(self, http: httpx.Client, run: Run) -> Seen:
        """The protocol has no read, and a request without an answer starts a finished thread
        again. So this is what the last whole reply said, as a front end would show it."""
        finished, questions = run.kept.get("finished", False), run.kept.get("questions", [])
        unknown = not (finished or questions)
        return Seen(questions, finished, unknown, why=lambda: "No request had a whole reply.")

    def recover(self, http: httpx.Client, run: Run) -> None:
        return None

    def _run(self, http: httpx.Client, run: Run, **request: Any) -> Seen:
        values = run.values()
        body = {"threadId": run.uuid, "runId": values["request"], "state": {}}
        body |= {"messages": [], "tools": [], "context": [], "forwardedProps": {}}
        body |= fill_json(self._service.extra, values) | request
        response = http.post(self._service.path, json=body, headers={"Accept": "text/event-stream"})
        questions = _questions(response)
        run.kept.update({"questions": questions} if questions else {"finished": True})
        return Seen(questions, finished=not questions, settled=True)


def _questions(response: httpx.Response) -> list[Any]:
    events = [event for event in documents(response) if isinstance(event, dict)]
    last = {str(event.get("type")): event for event in events}
    if "RUN_ERROR" in last:
        raise ServiceError(f"the run ended with RUN_ERROR. {shown_reply(response)}")
    if "RUN_FINISHED" not in last:
        if "RUN_STARTED" in last or not response.content:
            raise ServiceError(f"the events end before RUN_FINISHED. {shown_reply(response)}")
        raise Unreadable(f"these are not AG-UI's events. {shown_reply(response)}")
    match last["RUN_FINISHED"].get("outcome"):
        case {"type": "interrupt", "interrupts": [_, *_] as asked} if all(
            isinstance(one, dict) and "id" in one for one in asked
        ):
            return [one["id"] for one in asked]
        case None if any(event.get("name") == "on_interrupt" for event in events):
            raise Unreadable(
                "the run stopped at a question, but RUN_FINISHED has no outcome that says so. "
                "Give ag-ui-langgraph's agent emit_interrupt_outcome=True."
            )
        case None | {"type": "success"}:
            return []
    raise Unreadable(f"the outcome of RUN_FINISHED cannot be read. {shown_reply(response)}")
