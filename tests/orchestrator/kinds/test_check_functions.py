"""A check of a file with the functions start, answer and status."""

import itertools
import re
from pathlib import Path

import pytest
from checked_project import replaced, verdicts

import resumebench
from resumebench.errors import BadInput

BANK = "def pay(cents):\n    raise SystemExit('really paid')\n\ndef wire(cents): ...\n"
# It claims a run in one statement, and leaves one that it has not finished to an operator.
SOUND = """\
import asyncio, os, sqlite3, threading
import bank

db = sqlite3.connect(os.environ["DATA"] + "/runs.db", isolation_level=None)
db.execute("CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, state TEXT)")

def state(run):
    return db.execute("SELECT state FROM runs WHERE id = ?", [run]).fetchone()[0]

def move(run, old, new):
    return db.execute("UPDATE runs SET state=? WHERE (id, state)=(?, ?)", [new, run, old]).rowcount

def start(run):
    db.execute("INSERT INTO runs VALUES (?, 'asked')", [run])

async def answer(run, question, answer):
    if question != 7 or not move(run, "asked", "paying"):
        raise ValueError("it has its answer")
    if answer:
        bank.pay(cents=250)
    move(run, "paying", "done")

def status(run):
    now = state(run)
    asked = {7: {"cents": 250}} if now == "asked" else {}
    return {"questions": asked, "finished": now == "done", "in_doubt": now == "paying"}
"""
GATED = """\
import os
import bank
from resumegate import Approvals

approvals = Approvals(os.environ["DATA"] + "/gate.db")

def start(run):
    with approvals.turn(run):
        approvals.ask(run, "q", {"cents": 250}, permits=("pay", {"cents": 250}))

def answer(run, question, answer):
    with approvals.answer(run, question, answer):
        if answer:
            approvals.once(None, "c", lambda key: bank.pay(250), name="pay", details={"cents": 250})

def status(run):
    now = approvals.status(run)
    asked = {question.ticket: question.value for question in now.questions}
    return {"questions": asked, "finished": bool(approvals.log(run)) and now.state == "finished"}
"""
PAYS = "bank.pay(cents=250)"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bank.py").write_text(BANK)
    numbers = itertools.count()

    def run(source, **options):
        Path("app.py").write_text(source)
        options = {"effects": ["bank:pay"], "env": {"DATA": "{folder}"}, **options}
        return resumebench.check("app.py", out=tmp_path / f"run{next(numbers)}", **options)

    return run


def rules(checked):
    return {finding["rule"] for finding in checked.findings}


def test_a_sound_program_passes_every_probe_and_one_of_them_replays(check, cli):
    checked = check(SOUND)
    assert checked.exit_status == 0, checked
    assert verdicts(checked).keys() >= {
        "race: question 1, before write",
        "kill: before write on start",
        "kill: before write #2 on answer 1",
        "client: cancel",
    }
    assert any("runs.db" in probe for probe in verdicts(checked))
    assert cli("replay", checked.folder, "c1r0").returncode == 0


def test_a_claim_that_is_not_atomic_is_found_where_the_racers_meet_before_it(check):
    reads_first = 'state(run) != "asked" or move(run, "asked", "paying") < 0'
    source = replaced(SOUND, 'not move(run, "asked", "paying")', reads_first)
    checked = check(source, probe="race: question 1, before write")
    assert rules(checked) == {"raced"}
    assert "app.py:20" in repr(checked) and PAYS in repr(checked)


@pytest.mark.parametrize(
    ("pays", "probe", "rule"),
    [
        (f"{PAYS}; {PAYS}", "control", "replayed"),
        (f"{PAYS}; threading.Timer(0.2, bank.pay, [250]).start()", "control", "replayed"),
        (
            f"{PAYS}; asyncio.get_running_loop().call_later(0.2, bank.pay, 250)",
            "control",
            "replayed",
        ),
        ("bank.pay(cents=25000)", "consent", "changed"),
        (f"run == 'never' and {PAYS}", "control", "lost"),
        (f"pass\n    {PAYS}", "consent", "unapproved"),
    ],
)
def test_a_wrong_payment_is_a_finding(check, pays, probe, rule):
    assert rules(check(replaced(SOUND, PAYS, pays), probe=probe)) == {rule}


def test_the_manuals_example_fails_as_it_says(check):
    page = (Path(__file__).parents[3] / "docs/check-functions.md").read_text()
    [source] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert rules(check(source, probe=["race", "kill"])) == {"raced", "crashed"}


def test_two_like_payments_pass_if_they_are_due(check):
    assert check(replaced(SOUND, PAYS, f"{PAYS}; {PAYS}"), fires={"pay": 2}, probe="control")


def test_a_task_that_pays_after_the_reply_can_use_the_programs_connection(check):
    later = "    async def later():\n        await asyncio.sleep(0.05)\n"
    later += (
        f"        {PAYS}\n        move(run, 'paying', 'done')\n    asyncio.create_task(later())\n"
    )
    source = replaced(
        SOUND, SOUND[SOUND.index("    if answer:") : SOUND.index("\ndef status")], later
    )
    assert check(source, probe="control")


@pytest.mark.parametrize(
    ("source", "effect", "hint"),
    [
        (SOUND, "bank:wire", "Nothing in the project calls it"),
        (replaced(SOUND, "if answer:", "if answer == 'go':"), "bank:pay", 'the answer with "go"'),
    ],
    ids=["name", "answer"],
)
def test_a_silent_effect_is_no_finding_where_the_set_up_explains_it(check, source, effect, hint):
    checked = check(source, effects=[effect], stubs=["bank:pay"])
    assert checked.exit_status == 3 and hint in repr(checked)


def test_without_recover_the_answer_is_sent_again_and_with_it_not(check):
    source = replaced(SOUND, ', "in_doubt": now == "paying"', "")
    source = replaced(
        source, 'not move(run, "asked", "paying")', 'move(run, "asked", "paying") < 0'
    )
    assert rules(check(source, probe="kill: after pay")) == {"crashed"}
    assert check(source + 'def recover(run): move(run, "paying", "done")', probe="kill: after pay")


def test_a_status_that_calls_an_unknown_run_finished_is_not_accused(check):
    lookup = '(db.execute("SELECT state FROM runs WHERE id = ?", [run]).fetchone() or ["done"])[0]'
    source = replaced(SOUND, "now = state(run)", f"now = {lookup}")
    assert check(source, probe="kill: before write on start")


def test_a_gated_program_gets_a_short_lease_and_its_doubt_is_seen(check):
    checked = check(GATED, probe="kill: after pay")
    assert checked.exit_status == 0, checked
    assert {cell["gate"] for cell in checked.summary["cells"]} == {"resumegate"}
    assert "in doubt" in checked.summary["finding"]


def test_start_gets_the_input_and_a_later_message_can_pay_again(check):
    source = replaced(SOUND, "def start(run):", "def start(run, given):\n    assert given == [run]")
    source += f"def message(run, text): {PAYS}"
    checked = check(source, input=["{thread_id}"], probe="client")
    assert [probe for probe, verdict in verdicts(checked).items() if verdict != "held"] == [
        "client: later message"
    ]


def test_the_search_finds_nothing_in_a_gated_program(check):
    checked = check(GATED, probe="explore", explore=3)
    assert checked.exit_status == 0, checked


def test_a_tool_that_can_pay_and_never_ran_is_named(check):
    source = replaced(SOUND, PAYS, 'await asyncio.to_thread(TOOLS["small"])')
    source += "def send(): bank.pay(cents=250)\ndef small(): send()\ndef large(): send()\n"
    source += "def idle(): ...\nTOOLS = dict(small=small, large=large, idle=idle)\n"
    checked = check(source, probe="control")
    assert checked.exit_status == 3
    assert checked.summary["finding"].endswith("untested with --waive large.")
    assert check(source, probe="control", waive=["large"])


def test_postgres_is_each_probes_own(check, postgres):
    source = replaced(GATED, 'os.environ["DATA"] + "/gate.db"', 'os.environ["DB"]')
    checked = check(source, env={"DB": "{postgres}"}, probe="fault: drop_after_effect")
    assert checked.exit_status == 0 and len(verdicts(checked)) == 2, checked


@pytest.mark.parametrize(
    ("old", "new", "options", "told"),
    [
        ('os.environ["DATA"] + "/runs.db"', '":memory:"', {}, "keeps its runs in memory"),
        ("def start(run)", "def begin(run)", {}, r"has no function start\(run\)"),
        ("(run, question, answer)", "(run, answer)", {}, r"as answer\(run, question, answer\)"),
        ('"finished":', '"done":', {}, 'a dict without "finished"'),
        ("import bank", "import bank", {"input": [1]}, "no second parameter"),
        ("import bank", "import bank", {"gate": "resumegate"}, "has to be inside app.py"),
        ("question != 7", "question == 7", {}, "(?s)failed on answer 1.*it has its answer"),
    ],
)
def test_a_wrong_set_up_is_explained(check, old, new, options, told):
    with pytest.raises(BadInput, match=told):
        check(replaced(SOUND, old, new), **options)
