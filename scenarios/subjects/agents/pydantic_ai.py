"""Pydantic AI as a subject. It has the logic of a store, and leaves the database to its user."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pydantic_ai
from pydantic import TypeAdapter
from pydantic_ai import DeferredToolRequests, Tool
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from resumebench.scenarios.subjects.agents.base import Agent, operation
from resumebench.scenarios.subjects.agents.script import LAST_WORD, PROMPT, Result, new_call_id
from resumebench.scenarios.subjects.gating import importing_gate
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Subject
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION

_GUIDE = "TOOLS-ADVANCED.md, the guide in Pydantic AI's package: "
_RECORD, _ENTRY = TypeAdapter(ConversationRecord), TypeAdapter(ConversationEntry)
_TABLES = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS records (id TEXT PRIMARY KEY, revision TEXT, json BLOB);
    CREATE TABLE IF NOT EXISTS entries (id TEXT PRIMARY KEY, json BLOB);
"""


class SqliteStore(ConversationStore):  # type: ignore[misc]
    def __init__(self, setup: Setup) -> None:
        self._path, self._timeout_s = setup.address, setup.options.get("store_timeout_s", 5)
        if setup.first:
            with self._database() as database:
                database.executescript(_TABLES)

    async def read_record(self, conversation_id: str) -> Any:
        return self._fetch(_RECORD, "SELECT json FROM records WHERE id = ?", conversation_id)

    async def read_entry(self, entry_id: str) -> Any:
        return self._fetch(_ENTRY, "SELECT json FROM entries WHERE id = ?", entry_id)

    async def write_record(
        self, record: Any, *, new_entries: Sequence[Any] = (), expected_revision: str | None
    ) -> None:
        with operation("save"), self._database() as database:
            written = database.execute(
                "INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE "
                "SET revision = ?2, json = ?3 WHERE revision = ?4",
                (
                    record.conversation_id,
                    record.revision,
                    _RECORD.dump_json(record),
                    expected_revision,
                ),
            )
            if not written.rowcount:
                raise ConversationConflict(record.conversation_id)
            rows = [(entry.id, _ENTRY.dump_json(entry)) for entry in new_entries]
            database.executemany("INSERT INTO entries VALUES (?, ?)", rows)

    async def read_records(self, **_: Any) -> Any:
        raise NotImplementedError("the subject lists nothing")

    async def delete_record(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("the subject deletes nothing")

    def _fetch(self, kind: Any, query: str, key: str) -> Any:
        with self._database() as database:
            row = database.execute(query, (key,)).fetchone()
        return kind.validate_json(row[0]) if row else None

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, self._timeout_s)) as database, database:
            yield database


class PydanticAi(Agent):
    documented = {
        "restores_repeatedly": _GUIDE + "a revision check rejects the second save, not the second "
        "execution, so claim the paused record first",
        "repeats_step_in_flight": _GUIDE + "make the tool idempotent for a retry after a crash",
    }
    refusals = (ConversationConflict,)

    def __init__(self, setup: Setup, probe: Probe) -> None:
        super().__init__(setup, probe)
        self._store = SqliteStore(setup)
        capabilities = []
        if self.gate:
            from resumegate.adapters.pydantic_ai import OnceCapability

            capabilities.append(self.guarding(OnceCapability))
        self._agent = pydantic_ai.Agent(
            FunctionModel(self._reply),
            output_type=[str, DeferredToolRequests],
            tools=[Tool(f, requires_approval=n in BEHIND_QUESTION) for n, f in self.tools.items()],
            capabilities=capabilities,
        )

    async def begin(self, run: str) -> State:
        conversation = await self._store.load(run) or Conversation(conversation_id=run)
        return await self._saved(await self._agent.run(PROMPT, conversation=conversation))

    async def answer(self, run: str, question: str, approved: bool) -> State:
        with operation("load"):
            conversation = await self._store.load(run)
        if not conversation or not conversation.deferred_tool_requests:
            raise Refusal("the stored conversation waits for no answer")
        try:
            told = conversation.deferred_tool_requests.build_results(approvals={question: approved})
        except ValueError as not_pending:
            raise Refusal(not_pending) from not_pending
        result = await self._agent.run(conversation=conversation, deferred_tool_results=told)
        return await self._saved(result)

    async def read(self, run: str) -> State:
        conversation = await self._store.load(run)
        return self._state(conversation) if conversation else State("unknown")

    async def _saved(self, result: Any) -> State:
        await self._store.save(result)
        return self._state(result.conversation)

    def _state(self, conversation: Any) -> State:
        asked = conversation.deferred_tool_requests
        questions = [call.tool_call_id for call in asked.approvals] if asked else []
        return self.script.state(_results(conversation.messages), questions, finished=True)

    async def _reply(self, messages: Sequence[Any], info: Any) -> Any:
        tool = self.script.next_tool(_results(messages))
        return ModelResponse(
            [ToolCallPart(tool, {}, new_call_id()) if tool else TextPart(LAST_WORD)]
        )


def _results(messages: Sequence[Any]) -> list[Result]:
    parts = (part for message in messages for part in message.parts)
    return [(part.tool_name, part.content) for part in parts if isinstance(part, ToolReturnPart)]


preload = importing_gate("pydantic_ai", "genai_prices.data", "anyio._backends._asyncio")


def open(setup: Setup, probe: Probe) -> Subject:
    return PydanticAi(setup, probe).as_subject()
