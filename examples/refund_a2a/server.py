"""An A2A agent that asks before it refunds. Two replicas can both take the yes."""

import contextlib
import os
import sys

import httpx
import uvicorn
from a2a.helpers import get_data_parts, new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import DatabaseTaskStore, TaskUpdater
from a2a.types import AgentCard, AgentInterface
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette


async def pay(order):
    async with httpx.AsyncClient(base_url=os.environ["BANK_URL"], timeout=30) as bank:
        (await bank.post("/refunds", json=order)).raise_for_status()


class Refunds(AgentExecutor):
    def __init__(self, pay):
        self.pay = pay

    async def execute(self, context, queue):
        task = TaskUpdater(queue, context.task_id, context.context_id)

        def say(text):
            return task.new_agent_message([new_text_part(text)])

        if context.current_task is None:
            await queue.enqueue_event(new_task_from_user_message(context.message))
            await task.requires_input(say("Give the money back?"))
        elif get_data_parts(context.message.parts) == [{"ok": True}]:
            [order] = get_data_parts(context.current_task.history[0].parts)
            await self.pay(order)
            await task.complete(say("The order was refunded."))
        else:
            await task.complete(say("Nothing was refunded."))

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def serve(executor, port):
    store = DatabaseTaskStore(create_async_engine(f"sqlite+aiosqlite:///{os.environ['TASKS']}"))
    url = f"http://127.0.0.1:{port}/"
    interface = AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    card = AgentCard(name="refunds", supported_interfaces=[interface])
    handler = DefaultRequestHandler(executor, store, card)

    @contextlib.asynccontextmanager
    async def lifespan(app):
        await store.initialize()
        yield

    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
    uvicorn.run(Starlette(routes=routes, lifespan=lifespan), host="127.0.0.1", port=port)


if __name__ == "__main__":
    serve(Refunds(pay), int(sys.argv[1]))
