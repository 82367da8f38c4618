"""The questions of LangChain's `HumanInTheLoopMiddleware`, and what an answer to one permits.

They are known by their form, which is all that a run has stored if it parked without the gate.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage
from pydantic_core import to_jsonable_python

from resumegate.engine.calls import permits
from resumegate.engine.calls.permits import Offer, Permit
from resumegate.engine.questions import check_answer
from resumegate.engine.store.records import Logged
from resumegate.engine.values import Values
from resumegate.langgraph.tools.proposals import Proposal

if TYPE_CHECKING:
    from resumegate.langgraph.running.run import Run

_ANY_DECISION = ("approve", "edit", "reject", "respond")
_FIELDS: dict[str, dict[str, Any]] = {
    "respond": {"required": ["message"]},
    "edit": {
        "required": ["edited_action"],
        "properties": {
            "edited_action": {
                "type": "object",
                "required": ["name", "args"],
                "properties": {"name": {"type": "string"}, "args": {"type": "object"}},
            }
        },
    },
}


@dataclass(frozen=True)
class _Action:
    name: str
    args: Mapping[str, Any]
    allowed: Sequence[str]
    call_id: str | None = None

    def is_about(self, call: Mapping[str, Any]) -> bool:
        same = (call["name"], call["args"]) == (self.name, self.args)
        return same and self.call_id in (None, call["id"])

    def schema(self) -> dict[str, Any]:
        forms = [
            {"allOf": [{"properties": {"type": {"const": kind}}}, _FIELDS.get(kind, {})]}
            for kind in self.allowed
        ]
        return {"type": "object", "required": ["type"], "anyOf": [*forms, False]}


@dataclass(frozen=True)
class Review:
    actions: Sequence[_Action]
    is_batch: bool

    @classmethod
    def of(cls, shown: Any) -> Review | None:
        """None for any other question."""
        if not isinstance(shown, dict):
            return None
        try:
            if shown.get("type") == "tool_approval":
                one = _Action(shown["name"], shown["args"], _ANY_DECISION, shown["tool_call_id"])
                return cls([one], False)
            pairs = zip(shown["action_requests"], shown["review_configs"], strict=True)
            actions = [_Action(a["name"], a["args"], c["allowed_decisions"]) for a, c in pairs]
        except (KeyError, TypeError, ValueError):
            return None
        return cls(actions, True) if actions else None

    def links(self, state: Iterable[Any]) -> list[str | None]:
        """The `Proposal.link` of each call that it asks about, given the values of the state."""
        for messages in (value for value in state if isinstance(value, list)):
            last = next((m for m in reversed(messages) if isinstance(m, AIMessage)), None)
            calls = iter(last.tool_calls if last else ())
            found = [next(filter(action.is_about, calls), None) for action in self.actions]
            if all(found):
                return [Proposal(call["id"], last).link for call in found if call]
        return []

    def decide(
        self, values: Values, ticket: str, links: Sequence[str | None], answer: Any
    ) -> dict[str, Any]:
        """The fields that the answer is logged with. Raises `InvalidAnswer` for a malformed one."""
        check_answer(ticket, self._takes(), answer)
        given = to_jsonable_python(answer, serialize_unknown=True)
        decisions, found = given["decisions"] if self.is_batch else [given], []
        for at, (action, decision) in enumerate(zip(self.actions, decisions, strict=True)):
            link, kind = links[at] if links else None, decision["type"]
            # Without a link, only its arguments tell the call that an edit has replaced.
            if kind != "edit" or link is None:
                found.append(
                    Permit(action.name, values.digest(action.args), link, kind != "approve")
                )
            if kind == "edit":
                edited = decision["edited_action"]
                found.append(Permit(edited["name"], values.digest(edited["args"]), link))
        approved = not all(permit.rejected for permit in found)
        return {"approved": approved, "permits": permits.dumps(found)}

    def _takes(self) -> str:
        each = [action.schema() for action in self.actions]
        kinds = "; ".join(f"{a.name!r} takes {' or '.join(a.allowed)}" for a in self.actions)
        if not self.is_batch:
            return json.dumps({**each[0], "$comment": f'a decision, {{"type": ...}} ({kinds})'})
        listed = {"type": "array", "prefixItems": each, "minItems": len(each), "items": False}
        words = f'{{"decisions": [...]}}, with one whole decision for each call ({kinds})'
        batch = {"type": "object", "required": ["decisions"], "properties": {"decisions": listed}}
        return json.dumps({**batch, "$comment": words})


async def offers_for(run: Run, proposal: Proposal, name: str, args: Any) -> list[Offer] | None:
    """The permits that this call may take. None if no answer was about it."""
    values, rows, link = run.gate.values, dict(run.admission.log), proposal.link
    if not (rows or run.admission.reading.row.logged):
        return None
    digest = values.digest(values.as_stored(args))
    # A later question or a breakpoint may have come between the answer and the call.
    if run.admission.reading.row.logged and (link or proposal.told):
        named = (link or digest, digest if proposal.told else link)
        where = "permits LIKE ? OR permits LIKE ?", *(f"%{each}%" for each in named)
        sql, columns = run.gate.tables.sql, ", ".join(Logged._fields)
        stored = await run.gate.tables.rows_of(sql.answers, run.thread_id, columns, *where)
        rows |= {row[0]: Logged(*row) for row in stored}
    offers = permits.offers_in(values, (row for row in rows.values() if row.permits), live=True)
    about = [offer for offer in offers if link and offer.permit.call_id == link] or [
        offer
        for offer in offers
        if not (link and offer.permit.call_id) and offer.permit[:2] == (name, digest)
    ]
    return _of_the_ruling_answer(about, rows) if about else None


def _of_the_ruling_answer(offers: list[Offer], rows: Mapping[str, Logged]) -> list[Offer]:
    """A fork replaces a reviewer's answer. Of several reviewers, any one's no stands."""
    answers = sorted((rows[offer.ticket] for offer in offers), key=lambda row: row.token)
    latest = {(row.place, row.ordinal): row for row in answers}.values()
    with_a_yes = {offer.ticket for offer in offers if offer.approved}
    ruling = max(latest, key=lambda row: (row.ticket not in with_a_yes, row.token))
    return [offer for offer in offers if offer.ticket == ruling.ticket]
