"""The endpoint as ag-ui-langgraph gives it, on a Postgres saver."""

import os
from contextlib import asynccontextmanager

from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import FastAPI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from two_questions import builder


@asynccontextmanager
async def lifespan(app):
    options = {"autocommit": True, "row_factory": dict_row}
    async with AsyncConnectionPool(os.environ["DATABASE_URL"], kwargs=options, open=False) as pool:
        await (saver := AsyncPostgresSaver(pool)).setup()
        graph = builder.compile(checkpointer=saver)
        agent = LangGraphAgent(name="agent", graph=graph, emit_interrupt_outcome=True)
        add_langgraph_fastapi_endpoint(app, agent, "/agent")
        yield


app = FastAPI(lifespan=lifespan)
