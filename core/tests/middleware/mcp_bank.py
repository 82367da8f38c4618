"""An MCP server on stdio whose tool writes to the ledger that its command line names."""

import sys
from pathlib import Path

try:
    from mcp.server.mcpserver import Context, MCPServer
except ImportError:  # Before release 2 of the SDK.
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("bank", log_level="CRITICAL")


@server.tool()
def refund(order: int, context: Context) -> str:
    """Refund an order."""
    meta = dict(context.request_context.meta or {})
    with Path(sys.argv[1]).open("a") as ledger:
        print(order, meta.get("resumegate/idempotency-key"), file=ledger)
    if order == 2:
        raise TimeoutError("the bank did not reply")
    return f"refunded {order}"


server.run()
