"""The answer that plainly means no, given the one that means yes."""

import re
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
_DECIDES = re.compile(r"approv|accept|confirm|allow|^(ok|yes)$", re.IGNORECASE)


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
    if yes.get("type") == "edit":  # LangChain's middleware
        return {"type": "reject"}
    if yes.get("type") == "accept" and yes.keys() <= {"type", "args"}:  # the Agent Inbox
        return {**yes, "type": "ignore"}
    # Beside other entries, a `true` may be about anything.
    deciding = (k for k, v in yes.items() if v is not True or len(yes) == 1 or _DECIDES.search(k))
    opposed = {key: no for key in deciding if (no := no_for(yes[key])) is not None}
    return {**yes, **opposed} if len(opposed) == 1 else None
