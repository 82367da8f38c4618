"""A hook defers the tool, and the answer resumes the session from a `SessionStore`."""

import json
import sqlite3
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import Any

import claude_agent_sdk as sdk

from resumebench.scenarios.subjects.agents.base import Agent, operation
from resumebench.scenarios.subjects.agents.claude.program import enclosed
from resumebench.scenarios.subjects.agents.script import LAST_WORD, PROMPT, Result, new_call_id
from resumebench.scenarios.subjects.gating import importing_gate
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Subject
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION

_MOST_TURNS = 20  # the scripted model calls a failing tool for ever
_SERVER = "order"
_PREFIX = f"mcp__{_SERVER}__"
_TABLES = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS entries (session TEXT, id TEXT, json TEXT, UNIQUE (session, id));
"""


class SqliteStore:
    """The SDK leaves the store to its user, and says to drop an entry whose uuid is stored."""

    def __init__(self, setup: Setup) -> None:
        self._path, self._timeout_s = setup.address, setup.options.get("store_timeout_s", 5)
        if setup.first:
            with self._connection() as database:
                database.executescript(_TABLES)

    async def append(self, key: Any, entries: Sequence[Any]) -> None:
        rows = [(key["session_id"], entry.get("uuid"), json.dumps(entry)) for entry in entries]
        # The program's bookkeeping comes at no fixed place in a run.
        has_messages = any("message" in entry for entry in entries)
        points = operation("append") if has_messages else nullcontext()
        with points, self._connection() as database, database:
            database.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", rows)

    async def load(self, key: Any) -> list[Any] | None:
        query = "SELECT json FROM entries WHERE session = ? ORDER BY rowid"
        with self._connection() as database:
            rows = database.execute(query, (key["session_id"],)).fetchall()
        return [json.loads(text) for (text,) in rows] or None

    def _connection(self) -> AbstractContextManager[sqlite3.Connection]:
        return closing(sqlite3.connect(self._path, self._timeout_s))


class ClaudeAgentSdk(Agent):
    def __init__(self, setup: Setup, probe: Probe) -> None:
        super().__init__(setup, probe)
        self._store = SqliteStore(setup)
        self._for_life = ExitStack()
        self._enclosure = self._for_life.enter_context(enclosed(self._reply))
        self._tools = [sdk.tool(n, f.__doc__, {})(_handler(f)) for n, f in self.tools.items()]

    async def begin(self, run: str) -> State:
        return await self._drive(run, PROMPT, {})

    async def answer(self, run: str, question: str, approved: bool) -> State:
        if question not in (await self.read(run)).questions:
            raise Refusal("the stored session has deferred no such call")
        return await self._drive(run, _no_message(), {question: approved})

    async def go_on(self, run: str) -> State:
        return await self._drive(run, "Go on.", {})

    async def read(self, run: str) -> State:
        stored = await sdk.get_session_messages_from_store(self._store, _session_of(run))
        if not (messages := [each.message for each in stored]):
            return State("unknown")
        last = _blocks(messages[-1:])
        questions = [block["id"] for block in last if block["type"] == "tool_use"]
        finished = any(block.get("text") == LAST_WORD for block in last)
        return self.script.state(_results(messages), questions, finished)

    async def _drive(self, run: str, prompt: Any, answers: Mapping[str, bool]) -> State:
        async def decide(event: Any, call_id: str, _: Any) -> Any:
            asks = event["tool_name"].removeprefix(_PREFIX) in BEHIND_QUESTION
            said = answers.get(call_id) if asks else True
            decision = "defer" if said is None else "allow" if said else "deny"
            output = {"hookEventName": "PreToolUse", "permissionDecision": decision}
            if decision == "deny":
                output["permissionDecisionReason"] = "The call was rejected."
            return {"hookSpecificOutput": output}

        is_new = (await self.read(run)).status == "unknown"
        options = sdk.ClaudeAgentOptions(
            **self._enclosure,
            **{"session_id" if is_new else "resume": _session_of(run)},
            session_store=self._store,
            max_turns=_MOST_TURNS,
            mcp_servers={_SERVER: sdk.create_sdk_mcp_server(_SERVER, tools=self._tools)},
            hooks={"PreToolUse": [sdk.HookMatcher(hooks=[decide], on_failure="block")]},
        )
        if self.gate:
            from resumegate.adapters.claude_agent_sdk import guard

            self.guarding(guard, options)
        messages = [message async for message in sdk.query(prompt=prompt, options=options)]
        for message in messages:
            if isinstance(message, sdk.MirrorErrorMessage):
                raise RuntimeError(f"the session was not stored: {message.error}")
        return await self.read(run)

    def _reply(self, messages: Sequence[Any]) -> tuple[str, dict[str, Any]]:
        if tool := self.script.next_tool(_results(messages)):
            return "", {new_call_id(): {"name": _PREFIX + tool, "arguments": "{}"}}
        return LAST_WORD, {}


def _handler(tool: Callable[[], str]) -> Any:
    async def handler(_: Any) -> Any:
        return {"content": [{"type": "text", "text": tool()}]}

    return handler


async def _no_message() -> AsyncIterator[Any]:
    for message in list[Any]():
        yield message


def _session_of(run: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, run))


def _blocks(messages: Sequence[Any]) -> list[Any]:
    contents = (message["content"] for message in messages)
    return [block for content in contents if isinstance(content, list) for block in content]


def _results(messages: Sequence[Any]) -> list[Result]:
    blocks = _blocks(messages)
    names = {b["id"]: b["name"].removeprefix(_PREFIX) for b in blocks if b["type"] == "tool_use"}
    return [(names[b["tool_use_id"]], b["content"]) for b in blocks if b["type"] == "tool_result"]


preload = importing_gate("claude_agent_sdk")


def open(setup: Setup, probe: Probe) -> Subject:
    return ClaudeAgentSdk(setup, probe).as_subject()
