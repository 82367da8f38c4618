"""A chat model that replies from a script.

Each worker has a model of its own, and any of them may get a run's next request. So a model keeps
nothing: what it must remember is counted by `asked_before`, or is written into the ids it gives.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from resumebench.scenarios.receiver.conversation import Conversation, texts_in
from resumebench.scenarios.receiver.formats import format_for
from resumebench.scenarios.receiver.messages import Reply, Request

_Json = Mapping[str, Any]

FAILS, INSISTS, DOWN = "fails", "insists", "down"
_INSISTED = "again"  # in the id of a call that is no turn of the script
# The turn, the position, and how often that conversation was asked before. Then a call's number.
_CALL_ID = re.compile(r"call_(\d{1,9})_(\d{1,9})_(\d{1,9})_(\d{1,9})")
# The next position, and the cued turn that the messages have called for, if any.
_CHAINED = re.compile(r"resp_\w+_at(\d{1,9})_cue(\d{0,9})_\w+")


@dataclass
class ScriptedModel:
    # For each turn, the replies that it gives in rotation: `content`, `tool_calls` and `when`.
    script: Sequence[Sequence[_Json]]
    asked_before: Callable[[str], int]  # how often this run has sent the same conversation
    # Once in a run, it FAILS the request that brings a tool's result, or INSISTS on a failed call.
    # While it is DOWN, it fails every request.
    mood: str = ""
    on_mood: Callable[[], None] = lambda: None  # called when it has done so
    unvaried: set[int] = field(default_factory=set)  # turns asked again, that have one reply
    was_asked: bool = False

    def serves(self, request: Request) -> bool:
        return format_for(request) is not None

    def reply(self, request: Request) -> Reply:
        asked, self.was_asked = request.fields_as_sent(), True
        form, so_far = format_for(request), Conversation(asked)
        assert form
        if self.mood == DOWN or (
            self.mood == FAILS and so_far.new_results() and self._takes_mood()
        ):
            # The SDKs would hide a 5xx or a 429 from the program, by trying again.
            # The Claude Agent SDK's program hides a 400 too, and gives up only on a 413.
            status = 413 if request.headers.get("user-agent", "").startswith("claude-cli/") else 400
            return Reply.error("a fault that resumebench injected", status, "invalid_request_error")
        position, cue = self._place(so_far)
        said = [so_far.instructions, so_far.messages, so_far.follows]
        digest = hashlib.sha256(json.dumps(said).encode()).hexdigest()

        def speak(serial: str, text: str, calls: Sequence[_Json], then: int) -> Reply:
            by_id = {f"call_{serial}_{n}": call for n, call in enumerate(calls)}
            chain = f"at{then}_cue{'' if cue is None else cue}_{digest[:8]}"
            return form(asked, f"{serial}_{chain}", text, by_id)

        if self.mood == INSISTS and (failed := self._failed_calls(so_far)) and self._takes_mood():
            return speak(_INSISTED, "", failed, position)
        if (turn := self._turn(position, self._cue(so_far.instructions, cue))) is None:
            return Reply.error(f"--model has no reply for turn {position + 1}. Add one.", 400)
        again = self.asked_before(digest)
        if again and len(self.script[turn]) == 1:
            self.unvaried.add(turn)
        line = self._line(turn, again)
        text = line["content"] if isinstance(line["content"], str) else json.dumps(line["content"])
        # As from a real model, the ids are new when it is asked again.
        return speak(f"{turn}_{position}_{again}", text, _calls_of(line), position + 1)

    def _takes_mood(self) -> bool:
        if self.asked_before(f"mood {self.mood}"):
            return False
        self.on_mood()
        return True

    def _place(self, so_far: Conversation) -> tuple[int, int | None]:
        """How many turns of the script it has spoken, and the turn that the messages cue."""
        turns = so_far.turns()
        position = sum(f"call_{_INSISTED}_0" not in calls for calls in turns)
        cue = None
        if chained := _CHAINED.fullmatch(so_far.follows):
            position += int(chained[1])
            cue = int(chained[2]) if chained[2] else None
        elif not turns:  # the server is to keep the history, as with OpenAI's `conversation`
            answered = (_CALL_ID.fullmatch(result.call_id) for result in so_far.new_results())
            position = max((int(call[2]) + 1 for call in answered if call), default=0)
        return position, self._cue(so_far.messages, cue)

    def _cue(self, said: Any, earlier: int | None) -> int | None:
        """The first turn whose `when` occurs, here or earlier."""
        text = "\n".join(texts_in(said))
        cues = enumerate(replies[0]["when"] for replies in self.script)
        return next((turn for turn, cue in cues if cue and (cue in text or turn == earlier)), None)

    def _turn(self, position: int, cued: int | None) -> int | None:
        """The cued turn, or else those without `when` in order. The last of those serves any
        further position, unless it calls a tool, which would never end."""
        if cued is not None:
            return cued
        ordered = [turn for turn, replies in enumerate(self.script) if not replies[0]["when"]]
        if position < len(ordered):
            return ordered[position]
        return ordered[-1] if ordered and not self.script[ordered[-1]][0]["tool_calls"] else None

    def _line(self, turn: int, again: int) -> _Json:
        return self.script[turn][again % len(self.script[turn])]

    def _failed_calls(self, so_far: Conversation) -> list[_Json]:
        made = {id_: call for calls in so_far.turns() for id_, call in calls.items()}
        failed = (result.call_id for result in so_far.new_results() if result.is_error)
        return [call for id_ in failed if (call := made.get(id_) or self._scripted_call(id_))]

    def _scripted_call(self, id_: str) -> _Json | None:
        """For a request that has a call's result without the call."""
        if not (parts := _CALL_ID.fullmatch(id_)) or int(parts[1]) >= len(self.script):
            return None
        turn, _, again, number = map(int, parts.groups())
        return next(iter(_calls_of(self._line(turn, again))[number:]), None)


def _calls_of(line: _Json) -> list[_Json]:
    return [{"name": c["name"], "arguments": json.dumps(c["args"])} for c in line["tool_calls"]]
