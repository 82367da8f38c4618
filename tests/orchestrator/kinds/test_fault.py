"""Real faults of workers, databases and links."""

import pytest
from psycopg.conninfo import make_conninfo

from resumebench.analysis.kinds.fault import DESCRIPTIONS, sections
from resumebench.hosts.backends.pgbouncer import find_pgbouncer
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.lab.lab import open_lab
from resumebench.orchestrator.schedules.named import NAMED_FAULTS

SHORT = {"kind": "fault", "workflow": "approval", "lease_s": 0.3, "reps": 1}
REPEATED_BY_STOCK = {
    "raise_after_effect",
    "freeze_after_answer",
    "freeze_before_effect",
    "freeze_after_effect",
    "slow_step",
    "sqlite_locked",
    "drop_before_effect",
    "drop_after_effect",
    "postgres_crash",
    "partition",
}
# The others are those of test_deployment_faults.py.
BASIC = list(NAMED_FAULTS)[: list(NAMED_FAULTS).index("sigterm_drains")]


@pytest.fixture(scope="module")
def every_fault(measure, postgres):
    if not find_pgbouncer():
        pytest.skip("needs pgbouncer")
    keys = {**SHORT, "fault": BASIC}
    plain = measure(**keys, backend=["sqlite", "postgres"], gate=["none", "resumegate"])
    keyed = measure(**keys, backend="postgres", gate="resumegate", sink="idempotent")
    return plain, keyed


def ran(summary, gate, lacking=()):
    """The cells of an arm, which must hold a trial of every fault that it can suffer here."""
    cells = [c for c in summary["cells"] if c["gate"] == gate and c["trials"]]
    assert {cell["fault"] for cell in cells} == set(BASIC) - {"container_kill", *lacking}
    assert [c["fault"] for c in cells if c["landed_trials"] != (c["fault"] != "none")] == []
    return cells


def test_each_fault_lands_and_stock_repeats_the_step_in_flight(every_fault):
    for cell in ran(every_fault[0], "none"):
        expected = "duplicated" if cell["fault"] in REPEATED_BY_STOCK else "once"
        assert (cell["fault"], cell["outcomes"]) == (cell["fault"], {expected: 1})


def test_the_faults_do_what_they_say(every_fault):
    cells = {cell["fault"]: cell for cell in ran(every_fault[0], "none")}
    assert cells["pgbouncer"]["errors"] == ["DuplicatePreparedStatement"]
    assert cells["pgbouncer_unprepared"]["errors"] == []
    assert cells["sqlite_locked"]["errors"] == ["OperationalError"]
    lost = cells["reply_lost_after_effect"]
    assert lost["errors"] and "pay" in lost["durable"]


def test_resumegate_survives_every_fault(every_fault):
    for cell in ran(every_fault[0], "resumegate"):
        assert cell["verdict"] == "held", (cell["fault"], cell["evidence"])


def test_with_an_idempotent_sink_it_needs_no_operator(every_fault):
    cells = {c["fault"]: c for c in ran(every_fault[1], "resumegate", lacking=["sqlite_locked"])}
    assert {fault: c["outcomes"] for fault, c in cells.items()} == {f: {"once": 1} for f in cells}
    assert cells["drop_after_effect"]["attempts"]["pay"] == 2


def test_the_table_leads_to_timelines_and_says_how_the_gate_was_used(every_fault):
    summary = every_fault[0]
    [section] = sections(summary["typed"])
    assert "once()" in section.caption and "replay_safe" in section.caption
    linked = {getattr(entry, "cell", None) for row in section.table.rows for entry in row}
    assert linked - {None} == {cell["cell"] for cell in summary["cells"] if cell["trials"]}
    assert list(DESCRIPTIONS) == list(NAMED_FAULTS)


def test_a_permanent_claim_strands_a_run_that_raised(measure):
    cells = measure(**SHORT, gate="remit", fault="raise_after_answer")["cells"]
    assert [cell["outcomes"] for cell in cells] == [{"once": 1}, {"stranded": 1}]


def test_a_fault_that_misses_is_void(measure, toy, postgres):
    summary = measure(**SHORT, subject=toy("skips"), fault="kill_winner")
    missed = summary["cells"][1]
    assert (missed["outcomes"], missed["verdict"]) == ({"void": 1}, "inconclusive")


def test_a_users_server_is_never_restarted(measure, postgres, tmp_path):
    with open_lab([LocalHost()], tmp_path, None) as lab:
        theirs = lab.backend("postgres")
        dsn = make_conninfo(**theirs.parts_for(lab.fleet.local_agent()))
        with theirs.session() as session:
            faults = ["drop_after_effect", "postgres_crash", "failover_sync", "failover_async"]
            faults += ["store_clock_ahead", "disk_full"]
            cells = measure({"dsn": dsn}, **SHORT, backend="postgres", fault=faults)["cells"]
            assert session.execute("SELECT 1").fetchone() == (1,)
    assert [cell["verdict"] for cell in cells] == ["held", "violated", *["unsupported"] * 5]


def test_an_unknown_fault_lists_those_that_exist(cli):
    done = cli("run", "fault", "--set", "fault=meteor")
    assert done.returncode == 2
    assert all(name in done.stderr for name in NAMED_FAULTS)
