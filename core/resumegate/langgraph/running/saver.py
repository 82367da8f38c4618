"""The checkpointer that LangGraph sees during a gated run."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from resumegate.langgraph.internals import CONFIG_KEY_CHECKPOINTER
from resumegate.langgraph.running.run import Run, Writes
from resumegate.langgraph.stores.base import Store


def run_in(config: Mapping[str, Any] | None) -> Run | None:
    """The gated run that a task's config belongs to."""
    saver = (config or {}).get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)
    return saver.run if isinstance(saver, RunSaver) else None


class RunSaver(BaseCheckpointSaver[Any]):
    def __init__(self, run: Run, store: Store) -> None:
        self.run = run
        self.serde = store.saver.serde
        self._store = store

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> RunSaver:
        saver = self._store.saver.with_allowlist(extra_allowlist)
        return (
            self
            if saver is self._store.saver
            else RunSaver(self.run, self._store.with_saver(saver))
        )

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._store.saver.get_next_version(current, channel)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._store.block(self.run.read(self._store, config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self.run.read(self._store, config)

    def list(self, config: RunnableConfig | None, **filters: Any) -> Iterator[CheckpointTuple]:
        # Read to the end, because the stock iterators hold the saver's lock.
        return iter([self.run.loaded(saved) for saved in self._store.saver.list(config, **filters)])

    async def alist(
        self, config: RunnableConfig | None, **filters: Any
    ) -> AsyncIterator[CheckpointTuple]:
        for saved in [saved async for saved in self._store.saver.alist(config, **filters)]:
            yield self.run.loaded(saved)

    def get_delta_channel_history(self, **query: Any) -> Any:
        return self._store.saver.get_delta_channel_history(**query)

    async def aget_delta_channel_history(self, **query: Any) -> Any:
        return await self._store.saver.aget_delta_channel_history(**query)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._store.block(self.aput(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        stored: RunnableConfig = await self.run.put(
            self._store, config, checkpoint, metadata, new_versions
        )
        return stored

    def put_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        self._store.block(self.run.put_writes(self._store, config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        await self.run.put_writes(self._store, config, writes, task_id, task_path)


# Every run of the loop inspects these signatures, which is slow unless they are at hand.
for _method in (RunSaver.put_writes, RunSaver.aput_writes):
    vars(_method)["__signature__"] = inspect.signature(_method)
