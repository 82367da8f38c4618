"""Gives a run's trials to a cluster's workers shard by shard, and records what comes back."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

from resumebench.analysis.history import group_by
from resumebench.analysis.outputs import replace_file
from resumebench.analysis.shards import pair_numbers
from resumebench.errors import BadInput, HostLost, InstrumentError
from resumebench.orchestrator.kinds.kind import TrialResult
from resumebench.orchestrator.kinds.table import kind_named
from resumebench.orchestrator.plan.slots import Slot
from resumebench.orchestrator.programs.cell import Cell
from resumebench.orchestrator.run.cluster.member import Member
from resumebench.orchestrator.run.cluster.messages import News, Request
from resumebench.orchestrator.run.cluster.staff import Staff
from resumebench.orchestrator.run.folder import RunFolder, writing
from resumebench.orchestrator.run.setting import other_version
from resumebench.orchestrator.run.tally import Tally

_SHARD_MS = 30_000  # of work for each core, so that its lanes are worth starting

_Pair = list[Slot]


class Cluster:
    """A shard is pinned to one worker. Dask would run all of a lost one again, so instead the
    trials that it had not handed in go into new shards."""

    def __init__(self, staff: Staff, folder: RunFolder) -> None:
        self._staff, self._folder = staff, folder
        self._tried: set[Member] = set()  # those that have been given the cells

    def expand(self) -> list[Cell]:
        _, answer = self._ask_one(Request(do="expand"))
        return [kind_named(self._folder.manifest.kind).cell(**keys) for keys in answer.cells]

    def preflight(self, cells: Sequence[Cell]) -> tuple[dict[int, str], dict[int, str]]:
        member, answer = self._ask_one(Request(do="preflight", cells=self._folder.manifest.cells))
        self._tried.add(member)
        return answer.unsupported, answer.failed

    def run(self, slots: Sequence[Slot], tally: Tally) -> str | None:
        """Returns why it had to stop, if it did."""
        numbers = pair_numbers(self._folder.manifest)

        def pairs_of(some: Iterable[Slot]) -> Iterable[_Pair]:
            return group_by(some, lambda slot: (numbers[slot.index], slot.rep)).values()

        waiting, given = deque(pairs_of(slots)), dict[Member, dict[tuple[int, int], Slot]]()
        try:
            while True:
                for member in self._staff.idle() if waiting else ():
                    if shard := self._give(member, waiting, tally):
                        given[member] = {(slot.index, slot.rep): slot for slot in shard}
                if not (waiting or given):
                    return None
                if not (heard := self._listen()):
                    continue
                member, news = heard
                for ended in news.trials:
                    self._folder.append(trial := ended.history)
                    failure = InstrumentError(f"{member}: {ended.failure}")
                    result = TrialResult(trial, failure if ended.failure else None)
                    tally.add(given[member].pop((trial.cell, trial.rep)), result)
                if news.done:
                    self._refuse_if_lacking(member, news)
                    waiting += pairs_of(given.pop(member, {}).values())
        except HostLost as lost:
            return str(lost)

    def _give(self, member: Member, waiting: deque[_Pair], tally: Tally) -> list[Slot]:
        if member not in self._tried:
            self._tried.add(member)
            member.ask(Request(do="preflight", cells=self._folder.manifest.cells))
            return []
        # Shards shrink toward the end, so that the workers finish together.
        most = 1 + len(waiting) // (2 * len(self._staff.at_work()))
        pairs, busy_ms = list[_Pair](), 0.0
        while waiting and len(pairs) < most and busy_ms < _SHARD_MS * len(member.cores):
            if pair := list(filter(tally.wanted, waiting.popleft())):
                pairs.append(pair)
                busy_ms += sum(slot.cell.busy_ms() for slot in pair)
        if pairs:
            member.ask(Request(do="run", pairs=[[(s.index, s.rep) for s in p] for p in pairs]))
        return [slot for pair in pairs for slot in pair]

    def _refuse_if_lacking(self, member: Member, news: News) -> None:
        manifest = self._folder.manifest
        for cell, why in (news.unsupported | news.failed).items():
            if cell not in manifest.unsupported and cell not in manifest.failed:
                raise BadInput(f"{member} cannot run cell {cell}, which another worker can: {why}")

    def _ask_one(self, request: Request) -> tuple[Member, News]:
        asked = None
        while True:
            if not asked and (asked := next(iter(self._staff.idle()), None)):
                asked.ask(request)
            member, news = self._listen() or (None, News())
            if member and member is asked and news.done:
                if not news.broken:
                    return member, news
                asked = None
                if not news.gone:  # set-up failed, as it most likely would on the others
                    error = InstrumentError(f"{member}: {news.broken}")
                    error.log = str(self._logs_of(member))
                    raise error

    def _listen(self) -> tuple[Member, News] | None:
        """Records all of the news but its trials."""
        if not (heard := self._staff.listen()):
            return None
        member, news = heard
        loss = {"lost.log": f"{news.broken}\n"} if news.broken else {}
        with writing(self._folder.path):
            for name, text in news.cases.items():
                replace_file(self._folder.path / Path(name).name, text)
            for name, text in (news.logs | loss).items():
                (logs := self._logs_of(member)).mkdir(exist_ok=True)
                with (logs / Path(name).name).open("a", encoding="utf-8") as log:
                    log.write(text)
        if news.bad_input:
            raise BadInput(f"{member}: {news.bad_input}")
        if news.setting:
            if versions := other_version(self._folder.manifest, news.setting):
                name, ours, theirs = versions
                raise BadInput(
                    f"{member} has {name} {theirs}, and the run was begun with {ours}. "
                    "Give every worker the same versions."
                )
            self._folder.note(news.setting)
        return heard

    def _logs_of(self, member: Member) -> Path:
        return self._folder.path / "logs" / re.sub(r"[^\w.]+", "-", member.address)
