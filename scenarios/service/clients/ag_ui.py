"""The AG-UI protocol: every request is a run, and its reply is a stream of events.

The front end holds the conversation. Here it is in the run's notes:

- "transcript", "questions" and "finished" are from the last whole reply.
- "round ID" has the transcript and the interrupts of the reply that asked that question.
- "answer ID" is its entry for `resume`, once it has been answered.
"""

import json
from typing import Any

import httpx

from resumebench.scenarios.service.clients.ag_ui_transcript import Transcript
from resumebench.scenarios.service.clients.protocol import MISSING, Run, Seen
from resumebench.scenarios.service.curl import shown_reply
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.placeholders import fill_json
from resumebench.scenarios.service.web import ServiceError, Unreadable, documents

_VERSION = "1.0"
_CONFIRM = "confirm_changes"  # a tool that Agent Framework expects of every front end
LATER_MESSAGE = "Thank you. That is all."


class AgUi:
    def __init__(self, service: Service) -> None:
        self._service = service

    def start(self, http: httpx.Client, run: Run) -> Seen:
        return self._run(http, run, state=fill_json(self._service.input, run.values()))

    def answer(self, http: httpx.Client, run: Run, question: Any, answer: Any) -> Seen:
        """A resume must cover every interrupt of its round, so it waits for their last answer.
        An answer that is sent again has the transcript of that time, as from a stale tab."""
        entry = {"interruptId": question, "status": "resolved"}
        run.kept[f"answer {question}"] = entry | ({} if answer is MISSING else {"payload": answer})
        unasked = {"transcript": run.kept.get("transcript", {}), "questions": [question]}
        asked = run.kept.get(f"round {question}", unasked)
        resume = [run.kept.get(f"answer {one}") for one in asked["questions"]]
        if not all(resume):
            return _seen(run, settled=True)
        if asked.get("by_result"):
            messages = [*asked["transcript"]["messages"], *map(_as_result, resume)]
            return self._run(http, run, **{**asked["transcript"], "messages": messages})
        return self._run(http, run, **asked["transcript"], resume=resume)

    def status(self, http: httpx.Client, run: Run) -> Seen:
        """The protocol has no read, and a request without an answer starts a finished thread
        again. So this is what the last whole reply said, as a front end would show it."""
        return _seen(run)

    def recover(self, http: httpx.Client, run: Run) -> None:
        return None

    def message(self, http: httpx.Client, run: Run) -> Seen:
        transcript = run.kept.get("transcript", {})
        said = {"id": run.values()["request"], "role": "user", "content": LATER_MESSAGE}
        run.kept["finished"] = False
        messages = [*transcript.get("messages", ()), said]
        return self._run(http, run, **{**transcript, "messages": messages})

    def _run(self, http: httpx.Client, run: Run, **request: Any) -> Seen:
        values = run.values()
        body = {"threadId": run.uuid, "runId": values["request"], "protocolVersion": _VERSION}
        body |= {"state": {}, "messages": [], "tools": [], "context": [], "forwardedProps": {}}
        body |= fill_json(self._service.extra, values) | request
        response = http.post(self._service.path, json=body, headers={"Accept": "text/event-stream"})
        events = [event for event in documents(response) if isinstance(event, dict)]
        interrupts, transcript = _interrupts(events, response), Transcript(body)
        for event in events:
            transcript.take(event)
        run.kept["transcript"] = transcript.to_send()
        if by_result := not interrupts:
            interrupts = _calls_of_the_front_end(events, body["tools"])
        if not interrupts:
            run.kept["finished"] = True
            return Seen(finished=True, settled=True)
        questions = [one["id"] for one in interrupts]
        shown = [
            transcript.arguments_of(one.get("toolCallId")) or one.get("metadata")
            for one in interrupts
        ]
        run.kept["questions"] = questions
        asked = {"transcript": run.kept["transcript"], "questions": questions, "shown": shown}
        asked["by_result"] = by_result
        for question in questions:
            run.kept.update({f"round {question}": asked, f"answer {question}": None})
        return Seen(questions, settled=True, shown=shown)


def _seen(run: Run, settled: bool = False) -> Seen:
    if run.kept.get("finished"):
        return Seen(finished=True, settled=settled)
    if not (asked := run.kept.get("questions")):
        return Seen(unknown=True, why=lambda: "No request had a whole reply.")
    questions = [one for one in asked if not run.kept.get(f"answer {one}")] or asked
    return Seen(questions, settled=settled, shown=run.kept[f"round {asked[0]}"]["shown"])


def _calls_of_the_front_end(events: list[dict[str, Any]], tools: Any) -> list[dict[str, Any]]:
    """An agent without interrupts asks by calling a tool that the front end has, and stopping."""
    names = [_CONFIRM, *(tool.get("name") for tool in tools if isinstance(tool, dict))]
    done = [event.get("toolCallId") for event in events if event.get("type") == "TOOL_CALL_RESULT"]
    called = (e.get("toolCallId") for e in events if e.get("toolCallName", "") in names)
    ids = dict.fromkeys(id_ for id_ in called if isinstance(id_, str) and id_ not in done)
    return [{"id": id_, "toolCallId": id_} for id_ in ids]


def _as_result(entry: Any) -> dict[str, Any]:
    call, answer = entry["interruptId"], entry.get("payload")
    content = answer if isinstance(answer, str) else json.dumps(answer)
    return {"id": f"result-{call}", "role": "tool", "toolCallId": call, "content": content}


def _interrupts(events: list[dict[str, Any]], response: httpx.Response) -> list[dict[str, Any]]:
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
            return list(asked)
        case None if any(event.get("name") == "on_interrupt" for event in events):
            raise Unreadable(
                "the run stopped at a question, but RUN_FINISHED has no outcome that says so. "
                "Give ag-ui-langgraph's agent emit_interrupt_outcome=True."
            )
        case None | {"type": "success"}:
            return []
    raise Unreadable(f"the outcome of RUN_FINISHED cannot be read. {shown_reply(response)}")
