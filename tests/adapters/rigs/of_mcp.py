"""The tools of a real MCP server on loopback, behind a gateway that can lose a reply."""

import socket
import threading
from contextlib import suppress

import uvicorn
from case import Case, Declined, approvals
from mcp.server.mcpserver import Context, MCPServer

from resumegate.adapters.mcp import MCP_KEY, McpErrorResult

_bank, _cases, _statuses = MCPServer("bank"), [], []


@_bank.tool()
async def refund(cents: int, ctx: Context) -> str:
    """Refund an order."""
    try:
        ending = _cases[-1].pay(cents, dict(ctx.request_context.meta or {}).get(MCP_KEY))
    except Exception as error:
        from mcp.server.mcpserver.exceptions import ToolError

        raise ToolError(str(error)) from None
    if isinstance(ending, int):
        _statuses.append(ending)
    return "refunded"


_app = _bank.streamable_http_app(json_response=True)


async def _gateway(scope, receive, send):
    async def relay(message):
        if message["type"] == "http.response.start" and _statuses:
            scope["is_lost"] = True
            await send({"type": message["type"], "status": _statuses.pop(), "headers": []})
            await send({"type": "http.response.body"})
        elif not scope.get("is_lost"):
            await send(message)

    await _app(scope, receive, relay)


_listener = socket.create_server(("127.0.0.1", 0))
_server = uvicorn.Server(uvicorn.Config(_gateway, log_config=None))
threading.Thread(target=_server.run, args=([_listener],), daemon=True).start()


def over_mcp(*args, **more):
    """An ending that is a number is the status that the gateway gives in place of the reply."""
    _cases.append(case := Case(*args, source="mcp", **more))
    case.url = f"http://127.0.0.1:{_listener.getsockname()[1]}/mcp"
    return case


async def test_an_mcp_tool_is_called_once_with_its_key_and_replayed(streams):
    case = over_mcp(streams, model_errors=1, names=["refund"])
    await case.start()
    assert approvals._block(approvals._gate.tables.receipts(case.run)) == []
    assert await case.send()
    await case.succeeds()
    [receipt] = approvals._block(approvals._gate.tables.receipts(case.run))
    assert case.keys == [receipt.receiver_key]
    assert case.told[0] == case.told[1] and "refunded" in case.told[0][0], case.told


async def test_an_mcp_error_or_a_lost_reply_is_in_doubt_and_no_client_sends_it_again(streams):
    # Clients take a 404 for the end of their session, and send the call again on a new one.
    for ending in (504, 404) if streams else (TimeoutError("the bank did not reply"),):
        case = over_mcp(streams, ending)
        approvals.resolve(case.run, await case.is_held(), "found at the bank")
        assert (case.paid, case.told) == ([250], []), ending
        await case.succeeds()
        assert case.paid == [250] and "found at the bank" in case.told[0][0], case.told


async def test_an_mcp_tool_is_not_called_after_a_no(streams):
    case = over_mcp(streams)
    await case.succeeds(False, given=True)
    assert case.paid == [] and "rejected" in case.told[0][0], case.told


async def test_an_idempotent_mcp_call_goes_again_under_its_key(streams):
    case = over_mcp(streams, TimeoutError("no reply") if streams else 504, idempotent=["refund"])
    with suppress(Exception):  # Some clients send it again themselves.
        await case.succeeds()
    if not case.told:
        await case.succeeds()
    assert (case.keys, len(case.told)) == (case.keys[:1] * 2, 1) and case.keys[0]


async def test_an_mcp_error_without_effect_reaches_the_model_and_is_no_result(streams):
    def was_declined(error):
        return isinstance(error, McpErrorResult) and "no funds" in str(error)

    case = over_mcp(streams, *[Declined("no funds")] * 2, asks=False, no_effect=was_declined)
    await case.succeeds()
    [receipt] = approvals._block(approvals._gate.tables.receipts(case.run))
    assert (receipt.state, len(case.told)) == ("void", 1)
