"""The answer that plainly means no, given the one that means yes."""

from typing import Any

OPPOSITES = {
    "yes": "no",
    "y": "n",
    "true": "false",
    "ok": "no",
    "approve": "reject",
    "approved": "rejected",
    "accept": "reject",
    "accepted": "rejected",
    "allow": "deny",
    "confirm": "cancel",
}


def no_for(yes: Any) -> Any:
    """None if there is no plain one. Of a dict, exactly one entry has to say yes."""
    if yes is True:
        return False
    if isinstance(yes, str) and (no := OPPOSITES.get(yes.casefold())):
        return no.capitalize() if yes.istitle() else no.upper() if yes.isupper() else no
    if isinstance(yes, list):
        noes = list(map(no_for, yes))
        return noes if noes and all(no is not None for no in noes) else None
    if not isinstance(yes, dict):
        return None
    if yes.get("type") == "edit" and "edited_action" in yes:  # LangChain's middleware
        return {"type": "reject"}
    if yes.get("type") == "accept" and yes.keys() <= {"type", "args"}:  # the Agent Inbox
        return {**yes, "type": "ignore"}
    opposed = {key: no for key, value in yes.items() if (no := no_for(value)) is not None}
    return {**yes, **opposed} if len(opposed) == 1 else None
