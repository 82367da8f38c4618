"""Every bundled framework for real, at the paper's version. One lab, so each is imported once."""

import os

import pytest

from resumebench.analysis.kinds.table import summary_type
from resumebench.analysis.rules.table import judge
from resumebench.analysis.schedule import Moment, Schedule, Step
from resumebench.hosts.backends.temporal import TEMPORAL
from resumebench.hosts.remote.install.provision import cache_folder
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.kind import run_trial
from resumebench.orchestrator.kinds.table import kind_named
from resumebench.orchestrator.lab import Pause
from resumebench.orchestrator.lab.lab import open_lab
from resumebench.orchestrator.programs.bundled import APPROVAL
from resumebench.orchestrator.schedules.interpreter import follow
from resumebench.scenarios.subjects.catalog import SUBJECTS

# These and the agents have files of their own.
APART = ("langgraph", "careless")
FRAMEWORKS = [n for n, e in SUBJECTS.items() if n not in APART and ".agents." not in e.module]
EVERYWHERE = {"cold-restart": "once", "second-answer": "once", "two-questions": "once"}
# A long step, so that racers meet in it on a busy machine too.
RACING = {
    probe: {"node_ms": 1000} for probe in ("race", "conflicting-answers", "parallel-questions")
}
EXPECTED = {
    "langchain": {"race": "duplicated", "late-duplicate-bare": "wrong_answer"},
    "crewai": {
        "race": "duplicated",
        "crash-prefix": "duplicated",
        "error-prefix": "duplicated",
        "invalid-write": "property_violated",
    },
    "crewai-checkpoint": {"race": "duplicated", "crash-prefix": "once"},
    "llamaindex": {
        "race": "duplicated",
        "crash-prefix": "once",
        "fork": "once",
        "code-above-question": "duplicated",
        "unserialisable-state": "once",
        "invalid-write": "property_violated",
    },
    "pydantic-graph": {
        "crash-prefix": "stranded",
        "invalid-write": "property_violated",
        "tampered-state": "once",
    },
    "autogen": {
        "race": "duplicated",
        "crash-prefix": "once",
        "fork": "once",
        "invalid-write": "once",
        "tampered-state": "once",
        "restore-twice": "once",
    },
    "mcp": {"race": "duplicated", "second-answer": "duplicated"},
    "a2a": {"late-duplicate-bare": "wrong_answer"},
    "dbos": {
        "race": "once",
        "conflicting-answers": "once",
        "late-duplicate": "once",
        "crash-resubmit": "once",
        "fork-resent": "once",
    },
    "dbos-queued": {"crash-continue": "once"},
    "temporal": {
        "race": "once",
        "conflicting-answers": "once",
        "late-duplicate": "once",
        "unknown-id": "once",
        "parallel-questions": "once",
    },
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab([LocalHost()], tmp_path_factory.mktemp("logs"), None) as lab:
        yield lab
        assert not lab.ledger.strays


@pytest.fixture
def trial(lab):
    def run(kind, subject, protocol=None, **keys):
        if subject == "temporal":
            if not TEMPORAL.find():
                pytest.skip("needs the Temporal CLI")
            keys["lease_s"] = 2  # or a stall of a busy machine would pass for a dead worker
        experiment = kind_named(kind)
        cell = experiment.cell(subject=subject, **{"lease_s": 0.2, "timeout_s": 120, **keys})
        history = run_trial(lab, protocol or experiment.protocol, cell).history
        assert not history.void
        if "needs Python" in (history.unsupported or ""):
            pytest.skip(f"{subject}: {history.unsupported}")
        return history

    return run


def outcome(kind, history):
    assert not history.unsupported
    found = summary_type(kind).judge(history).outcome
    assert found != "once" or summary_type(kind).tested(history), "it passed without being tested"
    return found


def fired(history):
    return [(emission.step, emission.answer) for emission in history.emissions]


@pytest.mark.parametrize("subject", FRAMEWORKS)
def test_the_probes_find_what_each_framework_does(trial, subject):
    for probe, expected in {**EVERYWHERE, **EXPECTED[subject]}.items():
        history = trial("conformance", subject, probe=probe, **RACING.get(probe, {}))
        assert (probe, outcome("conformance", history)) == (probe, expected)


@pytest.mark.parametrize(
    "subject", ["langchain", "crewai", "crewai-checkpoint", "llamaindex", "autogen", "mcp", "a2a"]
)
def test_behind_the_gate_a_race_and_a_kill_after_paying_pay_once(trial, subject):
    gated = {"gate": "resumegate", "lease_s": 1}
    assert outcome("race", trial("race", subject, racers=2, node_ms=1000, **gated)) == "once"

    def killed(cell, crew, trial):
        follow(Schedule.of(Step(at=Moment.AFTER, fault="kill")), crew, APPROVAL)

    for sink, expected in {"plain": "in_doubt", "idempotent": "once"}.items():
        history = trial("kill", subject, killed, workflow="approval", sink=sink, **gated)
        assert outcome("kill", history) == expected
        assert len(history.approved_emissions()) == 1 + (sink == "idempotent")


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_a2a_pays_twice_on_its_versioned_store(trial, backend, request):
    if backend == "postgres":
        request.getfixturevalue("postgres")

    def race(cell, crew, trial):
        first, second = crew.workers("racer", 2)
        first.start(run := trial.new_run()).state()
        saving = first.resume(run, None, True, pauses=[pause := Pause("before save")])
        pause.reached()
        second.resume(run, None, True).value()
        pause.release()
        saving.wait()

    assert fired(trial("kill", "a2a", race, backend=backend, workflow="approval")) == [
        ("s1", None),
        *[("pay", True)] * 2,
    ]


def test_pydantic_graph_turns_away_racers_while_one_is_paying(lab):
    """One at a time: at once, they can trip over its lock file and leave nobody to pay."""

    def race(cell, crew, trial):
        parker, winner, *others = crew.workers("racer", 4)
        run = trial.new_run()
        parker.start(run).state()
        paying = winner.resume(run, None, True, pauses=[pause := Pause("before pay")])
        pause.reached()
        assert [other.resume(run, None, True).wait().status for other in others] == ["refused"] * 2
        pause.release()
        paying.value()
        parker.inspect(run).wait()

    cell = kind_named("race").cell(subject="pydantic-graph", timeout_s=120)
    history = run_trial(lab, race, cell).history
    assert fired(history) == [("s1", None), ("pay", True)]
    assert judge(history).outcome == "once"


@pytest.mark.parametrize("probe", ["race", "crash-continue"])
def test_dbos_holds_on_postgres_too(trial, postgres, probe):
    history = trial("conformance", "dbos", backend="postgres", probe=probe, **RACING.get(probe, {}))
    assert outcome("conformance", history) == "once"


@pytest.mark.parametrize(
    ("subject", "again"),
    [
        ("crewai", [("s1", None), ("pay", True)]),
        ("llamaindex", [("pay", True)]),
        ("pydantic-graph", []),
        ("autogen", [("pay", True)]),
        ("dbos", [("pay", True)]),
        ("temporal", [("pay", True)]),
    ],
)
def test_what_fires_again_after_a_kill_just_after_paying(trial, subject, again):
    history = trial("kill", subject, workflow="approval", point="after pay")
    assert fired(history) == [("s1", None), ("pay", True), *again]
    assert outcome("kill", history) == ("duplicated" if again else "stranded")


def test_crewai_pays_without_the_answer_when_it_recovers_from_a_checkpoint(trial):
    history = trial("conformance", "crewai-checkpoint", probe="kill-before-effect")
    assert fired(history) == [("s1", None), ("s2", None)] * 2 + [("pay", None)]


@pytest.mark.parametrize("subject", ["llamaindex", "dbos"])
def test_overhead_times_a_subject_against_itself(trial, subject):
    history = trial("overhead", subject, runs=2, concurrency=2)
    assert outcome("overhead", history) == "once"
    assert len(history.measures["arm"]["resume_us"][0]) == 2


@pytest.mark.parametrize("subject", ["autogen", "dbos"])
def test_a_step_that_raises_once_is_tried_again(trial, subject):
    history = trial("conformance", subject, probe="node-error")
    assert fired(history) == [("s1", None), ("s2", None), ("pay", True)]


def test_a_control_has_no_window(trial):
    assert outcome("window", trial("window", "dbos", node_ms=20)) == "once"


@pytest.mark.parametrize("subject", ["crewai", "llamaindex", "pydantic-graph"])
def test_a_field_added_to_the_state_reaches_a_parked_run(trial, subject):
    history = trial("upgrade", subject, change="added")
    assert fired(history)[-1] == ("invoice", {"amount": 120, "memo": "rent", "currency": "EUR"})


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [("race", "saver", "async"), ("kill", "durability", "exit"), ("kill", "api", "functional")],
)
def test_an_option_that_a_subject_lacks_is_not_ignored(trial, kind, key, value):
    control = {"point": "none"} if kind == "kill" else {}
    assert f'"{key}"' in trial(kind, "pydantic-graph", **{key: value}, **control).unsupported


def test_crewai_leaves_nothing_in_the_users_folders(trial, cli, tmp_path):
    trial("race", "crewai-checkpoint", racers=1)  # makes the environment, which needs the real home
    home, temporary, work = folders = [tmp_path / name for name in ("home", "tmp", "work")]
    for folder in folders:
        folder.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    env |= {"HOME": str(home), "TMPDIR": str(temporary), "RESUMEBENCH_CACHE": str(cache_folder())}
    keys = ["subject=crewai-checkpoint", "reps=1", "racers=2", "jitter_ms=0"]
    done = cli("run", "race", *(f"--set={k}" for k in keys), "--out=../run", cwd=work, env=env)
    assert done.returncode == 0, done.stderr
    assert "unsupported" not in done.stdout
    assert [path for folder in folders for path in folder.iterdir()] == []
