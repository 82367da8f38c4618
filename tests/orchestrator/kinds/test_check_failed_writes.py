"""The probe that fails a program's write to SQLite just after its effect."""

import pytest

import resumebench

APP = """
import os, sqlite3
from contextlib import closing

def sql(statement, *values):
    with closing(sqlite3.connect(os.environ["DATA"] + "/runs.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE IF NOT EXISTS runs (id PRIMARY KEY, done)")
        return db.execute(statement, values).fetchall()

def pay(key): raise SystemExit

def start(run):
    sql("INSERT OR IGNORE INTO runs VALUES (?, 0)", run)

def answer(run, question, answer):
    if answer and not status(run)["finished"]:
        pay(run)
    sql("UPDATE runs SET done = 1 WHERE id = ?", run)

def status(run):
    for (done,) in sql("SELECT done FROM runs WHERE id = ?", run):
        return {"questions": [] if done else ["q"], "finished": bool(done)}
"""


@pytest.mark.parametrize(("key", "applied"), [({}, 2), ({"key": "key"}, 1)])
def test_the_answer_is_sent_again_and_only_a_key_keeps_it_to_one_payment(
    tmp_path, monkeypatch, key, applied
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(APP)
    probe = "fault: failed write to runs.db"
    checked = resumebench.check(
        "app.py", effects=["app:pay"], env={"DATA": "{folder}"}, probe=probe, out="run", **key
    )
    (cell,) = (cell for cell in checked.summary["cells"] if cell["probe"] == probe)
    assert [sum(cell[count].values()) for count in ("attempts", "applied")] == [2, applied]
    assert checked.exit_status == applied - 1
