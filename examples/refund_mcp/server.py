"""An MCP server whose tool asks before it refunds. It pays each time that it gets the yes."""

import json
import os
import sys
import urllib.request
from typing import Annotated

from mcp.server.mcpserver import Elicit, MCPServer, RequestStateSecurity, Resolve
from pydantic import BaseModel

# With one key, a replica takes a confirmation that another has asked for.
security = RequestStateSecurity(keys=[os.environ["STATE_KEY"]])
server = MCPServer("refunds", request_state_security=security)


class Decision(BaseModel):
    ok: bool


def ask(order: str, cents: int) -> Elicit[Decision]:
    return Elicit(f"Give back {cents} cents for order {order}?", Decision)


@server.tool()
def refund(order: str, cents: int, decision: Annotated[Decision, Resolve(ask)]) -> str:
    """Give a customer their money back."""
    if not decision.ok:
        return "Nothing was refunded."
    body = json.dumps({"order": order, "cents": cents}).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{os.environ['BANK_URL']}/refunds", body, headers)
    urllib.request.urlopen(request, timeout=30).close()
    return f"Order {order} was refunded."


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
