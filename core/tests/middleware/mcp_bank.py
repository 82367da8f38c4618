"""An MCP server on stdio whose tool writes to the ledger that its command line names."""

import sys
from pathlib import Path

from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("bank", log_level="CRITICAL")


@server.tool()
def refund(order: int, context: Context) -> str:
    """Refund an order."""
    meta = context.request_context.meta
    with Path(sys.argv[1]).open("a") as ledger:
        print(order, meta and meta.model_dump().get("resumegate/idempotency-key"), file=ledger)
    if order == 2:
        raise TimeoutError("the bank did not reply")
    return f"refunded {order}"


server.run()
