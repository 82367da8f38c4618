"""A user's store file, and a subject that declares its stores and workflows."""

import pytest

from resumebench.errors import BadInput, InstrumentError
from resumebench.orchestrator.plan.scenario import load_scenario

STORE = """
import tempfile
from contextlib import contextmanager

class Folders:
    def __init__(self, root):
        self.root = root

    def new_store(self):
        return tempfile.mkdtemp(dir=self.root)

@contextmanager
def open(fleet, dsn):
    with tempfile.TemporaryDirectory() as root:
        yield Folders(root)
"""
# It takes no lock, and notes each step only after making it.
SUBJECT = """
import json, os
from pathlib import Path
from resumebench.scenarios.subjects.interface import Refusal, State

DECLARED_STORES = ["folders.py"]
DECLARED_WORKFLOWS = {"refund": ["look_up", "refund?", "notify"]}

class Refunds:
    def __init__(self, setup, probe):
        assert (setup.backend, setup.options["workflow"]) == ("folders", "refund")
        self.folder, self.probe = Path(setup.address), probe

    def start(self, run):
        self.probe.emit(run, "look_up")
        return self.save(run, status="parked", questions=["q"], done=["look_up"])

    def resume(self, run, question, answer):
        if self.inspect(run).status != "parked":
            raise Refusal("not parked")
        self.probe.work(run)
        self.probe.emit(run, "refund", answer)
        self.probe.emit(run, "notify")
        return self.save(run, status="finished", answers={"refund": answer})

    def inspect(self, run):
        path = self.folder / run
        return State(**json.loads(path.read_text())) if path.exists() else State("unknown")

    recover = inspect

    def save(self, run, **state):
        (draft := self.folder / f"{run}.{os.getpid()}").write_text(json.dumps(state))
        draft.replace(self.folder / run)
        return State(**state)

open = Refunds
"""


@pytest.fixture
def files(tmp_path):
    def write(old="", new=""):
        assert old in STORE + SUBJECT
        (tmp_path / "folders.py").write_text(STORE.replace(old, new))
        (tmp_path / "refunds.py").write_text(SUBJECT.replace(old, new))
        return {"subject": str(tmp_path / "refunds.py"), "reps": 1}

    return write


def test_a_subject_races_in_its_own_store_and_workflow(measure, files):
    found = measure(kind="race", racers=[1, 2], node_ms=1000, **files())
    alone, raced = found["cells"]
    assert (alone["outcomes"], raced["emissions"]) == ({"once": 1}, [2])
    assert raced["backend"].endswith("folders.py") and len(found["run"].manifest.files) == 2


def test_kills_and_faults_are_aimed_at_its_own_steps(measure, files):
    cells = measure(kind="kill", point=["before refund", "after refund"], **files())["cells"]
    assert [(c["workflow"], c["applied"]["refund"]) for c in cells] == [
        ("refund", times) for times in (1, 1, 2)
    ]
    _, faulted = measure(kind="fault", fault="raise_after_effect", **files())["cells"]
    assert faulted["applied"] == {"look_up": 1, "refund": 2, "notify": 1}


def test_what_it_does_not_declare_is_unsupported(files):
    def reason(scenario, setting):
        cells = load_scenario(scenario, [f"subject={files()['subject']}", setting]).cells
        return cells[0].unsupported()

    assert reason("race", "backend=sqlite").endswith("folders.py")
    assert reason("kill", "workflow=pipeline").endswith('no workflow "pipeline", only refund')
    assert reason("fault", "fault=postgres_crash") == "postgres_crash needs the backend postgres"


def test_a_bundled_subject_opens_only_a_store_that_speaks_as_one_of_its_own(files, tmp_path):
    files()
    cell, *_ = load_scenario("race", [f"backend={tmp_path / 'folders.py'}"]).cells
    assert cell.unsupported() == "langgraph stores its runs in sqlite or postgres or mongodb"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('["folders.py"]', '["sqlit"]', 'Did you mean "sqlite"?'),
        ('["folders.py"]', '["absent.py"]', 'absent.py" does not exist'),
        ('"notify"]', '"refund"]', "has two steps of one name"),
        ('{"refund": ["look_up", "refund?", "notify"]}', '["refund"]', "so list its steps"),
        ('"look_up", "refund?"', '7, "refund?"', "write DECLARED_WORKFLOWS as plain values"),
        ("import tempfile", "import absent_module", "folders.py cannot be loaded: ModuleNotFound"),
        ("def open(fleet", "def make(fleet", "has no function open(fleet, dsn)"),
    ],
)
def test_bad_input_is_named_before_anything_runs(files, old, new, said):
    with pytest.raises(BadInput) as error:
        load_scenario("race", [f"subject={files(old, new)['subject']}"])
    assert said in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("@contextmanager", "", "folders.py failed in open()"),
        ("return tempfile.mk", "tempfile.mk", "folders.py failed in new_store()"),
    ],
)
def test_a_broken_store_is_the_instruments_failure(measure, files, old, new, said):
    with pytest.raises(InstrumentError) as error:
        measure(kind="race", **files(old, new))
    assert said in str(error.value)


def test_one_address_is_not_handed_to_another_machine(measure, files, docker_hosts):
    with pytest.raises(BadInput, match="Return an object with address"):
        measure({"hosts": docker_hosts}, kind="race", **files())
