"""Copies of the gate with one safeguard switched off. The gate that ships has no such switch."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

CORE = Path(__file__).parents[1] / "core"
_SWITCH = "WEAKENED_GATE_LACKS"

Edit = tuple[str, str, str]  # a file of the package, a text that it has once, and what replaces it


@dataclass(frozen=True)
class Weakness:
    workflow: str  # one in which the safeguard matters
    edits: tuple[Edit, ...] = ()  # for what SQL or Python does, or does as well
    sink: str = "plain"
    subject: str = "langgraph"  # which goes behind `gated`; "careless" goes behind `Approvals`
    lease_s: float = 0.5  # that a live worker is displaced shows only in a call shorter than this


_TABLES, _EFFECTS = "engine/store/statements.py", "langgraph/effects.py"
_GRAPH_RUN = "langgraph/running/graph_run.py"
_GUARD = '"WHERE thread_id = ? AND token = ?",\n            (*columns.values(), lease_ms'
_RELEASE = "expires_ms = {now} WHERE thread_id = ? AND token = ?"
# A worker that knows of its loss does not even try.
_TRIES_TO_RELEASE = ("engine/lease.py", "if self._lost:", "if self._lost and settled is None:")
_SWAP = '"WHERE thread_id = ? AND revision = ?"'
_LOG = '{marks(Logged._fields)}, ?, {{now}})"'
_OVERWRITE = (
    ' " ON CONFLICT (thread_id, ticket) DO UPDATE SET token = excluded.token,"'
    ' " type = excluded.type, value = excluded.value"'
)
_BEGAN = "        journal.began(attempt)"
_COUNT_ON = "        attempt.completed = journal.attempts.get(self._id, attempt).completed\n"
_LOGGED = "            showing = value_shown_in("
_FORGETS = (
    "langgraph/running/attempt.py",
    _LOGGED,
    f"            if logged.ticket in admission.reading.log:\n                break\n{_LOGGED}",
)
_STORED = '        self.steps[""] = progress.step\n'
_AS_LOADED = (
    "langgraph/stored/frontier.py",
    _STORED,
    f"{_STORED}        progress.step.tasks = "
    "[task for task in progress.step.tasks if task.name in self.gate.graph.nodes]\n",
)
_SKIPS = (_GRAPH_RUN, "if planned.id not in loop.tasks:", "if False:")


def _unguarded(text: str, column: str) -> Edit:
    return _TABLES, text, text.replace(f"{column} = ?", f"({column} = ? OR TRUE)")


_OF_APPROVALS = Weakness("two_approvals", subject="careless")

WEAKNESSES = {
    "exclusive_lease": Weakness("two_approvals", lease_s=2),
    "lease_expiry": Weakness("two_approvals"),
    "compare_and_swap": Weakness("two_approvals", (_unguarded(_SWAP, "revision"),)),
    "fence": Weakness("two_approvals", (_unguarded(_GUARD, "token"),)),
    "fenced_release": Weakness(
        "two_approvals", (_unguarded(_RELEASE, "token"), _TRIES_TO_RELEASE), lease_s=1
    ),
    "consume_once": Weakness("two_approvals", ((_TABLES, _LOG, _LOG + _OVERWRITE),)),
    "same_answer": Weakness("two_approvals"),
    "redeliver": Weakness("two_approvals", (_FORGETS,)),
    "require_ticket": Weakness("two_approvals"),
    "hold_unsafe_task": Weakness("unmarked"),
    "hold_open_intent": Weakness("two_approvals"),
    "replay_receipt": Weakness("two_approvals"),
    "fork_once": Weakness("two_approvals", ((_TABLES, _LOG, _LOG + _OVERWRITE),)),
    "prune_only_ended": Weakness("two_approvals"),
    "prune_keeps_row": Weakness("two_approvals"),
    "prune_spares_open_calls": _OF_APPROVALS,
    "keep_lost_reply": Weakness("catching"),
    "block_other_keys": Weakness("catching"),
    "hold_twin": Weakness("catching"),
    "finish_calls_first": Weakness("two_approvals"),
    "safe_as_it_ran": Weakness("unmarked"),
    "same_code": Weakness("two_approvals", (_SKIPS,)),
    "withdraw_only_unused": Weakness("two_approvals"),
    "keys_per_branch": Weakness(
        "two_approvals",
        ((_EFFECTS, "key_of(thread_id, attempt.ns,", "key_of(thread_id, attempt.name,"),),
    ),
    "keys_survive_errors": Weakness(
        "retrying", ((_EFFECTS, "self._number + ended", "self._number + 1"),), "idempotent"
    ),
    "keys_survive_retries": Weakness(
        "retrying", (("langgraph/running/task_entry.py", _BEGAN, _COUNT_ON + _BEGAN),)
    ),
    "keys_survive_deploys": Weakness(
        "two_approvals",
        ((_GRAPH_RUN, "        if not changed:", "        if True:"), _SKIPS),
        "idempotent",
    ),
    "stored_tasks": Weakness("two_approvals", (_AS_LOADED,)),
    "breakpoint_ticket": Weakness("pausing"),
    "finish_answer_first": Weakness("two_approvals"),
    "known_question": _OF_APPROVALS,
    "resend_only": _OF_APPROVALS,
    "key_expires": Weakness("two_approvals", sink="idempotent", subject="careless"),
    "same_details": _OF_APPROVALS,
    "block_after_doubt": _OF_APPROVALS,
    "permit_needs_yes": _OF_APPROVALS,
    "permit_binds_details": _OF_APPROVALS,
    "permit_once": _OF_APPROVALS,
    "permit_ends_with_block": _OF_APPROVALS,
    "list_unused_permit": _OF_APPROVALS,
    "give_back": _OF_APPROVALS,
}


def build_core(folder: Path) -> Path:
    """The compiled core, but that it leaves out the safeguard which a variable names."""
    shutil.copytree(CORE / "src", folder / "src", dirs_exist_ok=True)
    shutil.copy2(CORE / "Cargo.toml", folder)
    names = re.findall(r"pub (\w+): bool", (CORE / "src" / "safeguards.rs").read_text())
    unlisted = set(names) - WEAKNESSES.keys()
    assert not unlisted, f"safeguards that are not listed: {unlisted}"
    fields = ", ".join(f'{name}: off != "{name}"' for name in names)
    chosen = (
        "static CHOSEN: std::sync::LazyLock<Safeguards> = std::sync::LazyLock::new(|| {"
        f' let off = std::env::var("{_SWITCH}").unwrap(); Safeguards {{ {fields} }} }});'
    )
    bindings = folder / "src" / "python.rs"
    _edit(bindings, "const ALL: &Safeguards = &Safeguards::ALL;", chosen)
    bindings.write_text(re.sub(r"\bALL\b", "&*CHOSEN", bindings.read_text()))
    command = ["cargo", "build", "--quiet", "--release", "--features", "python"]
    subprocess.run([*command, "--target-dir", "target"], cwd=folder, check=True)
    return folder / "target" / "release" / "libresumegate.so"


def weaken(name: str, core: Path, folder: Path) -> str:
    """Write the package into the folder. Returns the version by which a worker shows it has it."""
    package = folder / "resumegate"
    shutil.copytree(CORE / "resumegate", package, ignore=shutil.ignore_patterns("*.so"))
    shutil.copyfile(core, package / "_core.abi3.so")
    for file, old, new in WEAKNESSES[name].edits:
        _edit(package / file, old, new)
    version = f"0+without.{name}"
    switch = f'__version__ = "{version}"\n__import__("os").environ["{_SWITCH}"] = "{name}"'
    first = package / "__init__.py"
    first.write_text(re.sub(r"(?m)^__version__ = .*", switch, first.read_text()))
    return version


def _edit(path: Path, old: str, new: str) -> None:
    text = path.read_text()
    assert text.count(old) == 1, f"{path} has changed: it has {text.count(old)} of {old!r}"
    path.write_text(text.replace(old, new))
