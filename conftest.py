"""Options that cover both tests/ and core/tests/."""

import compileall
import gc
from pathlib import Path

import pytest

_SOURCES = ("src/resumebench", "analysis", "hosts", "orchestrator", "scenarios", "core/resumegate")
# The tests whose paths begin so are `slow`. The longest go first, and short ones fill the gaps.
_SLOW = (
    "tests/orchestrator/services/",
    "tests/hosts/test_hosts.py",
    "tests/scenarios/test_subjects.py",
    "tests/test_manual.py",
    "tests/test_packaging.py",
    "tests/hosts/test_hosts_compose.py",
    "tests/orchestrator/kinds/test_check_",
    "tests/orchestrator/programs/test_own_graph.py",
    "tests/adapters/",
    "core/tests/faults/test_gate_kills.py",
    "tests/orchestrator/schedules/test_schedules.py",
    "tests/orchestrator/kinds/test_kill",
    "tests/orchestrator/run/test_lifecycle.py",
    "tests/orchestrator/kinds/test_load.py",
    "core/tests/generated/",
    "tests/orchestrator/kinds/test_own_gate.py",
    "tests/orchestrator/kinds/test_conformance",
    "tests/orchestrator/run/test_shortages.py",
    "tests/orchestrator/kinds/test_gate_table.py",
    "tests/orchestrator/programs/test_released_replays.py",
    "tests/orchestrator/kinds/test_fault.py",
    "tests/hosts/test_hosts_ssh.py",
    "tests/scenarios/test_agent_subjects.py",
    "tests/orchestrator/kinds/test_exhaustive.py",
    "tests/orchestrator/kinds/test_upgrade.py",
    "tests/orchestrator/kinds/test_chaos_mistakes.py",
    "tests/servers/",
    "tests/orchestrator/cli/test_paper.py",
    "tests/orchestrator/kinds/test_deployment_faults.py",
    "tests/orchestrator/cli/test_scoreboard.py",
)
_LONGEST_FIRST = (*_SLOW, "tests/orchestrator/kinds/", "tests/")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would order the files by their number of tests
    # The tests start hundreds of interpreters, and each would compile what has no bytecode.
    if not hasattr(config, "workerinput"):
        for folder in _SOURCES:
            compileall.compile_dir(Path(__file__).parent / folder, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the test files import stays to the end, so the collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # before -m selects by the marks
def pytest_collection_modifyitems(items):
    def place(item):
        places = (n for n, start in enumerate(_LONGEST_FIRST) if item.nodeid.startswith(start))
        return next(places, len(_LONGEST_FIRST))

    items.sort(key=place)
    for item in items:
        if item.nodeid.startswith(_SLOW):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_skip(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip(collector.config, (yield))


def _refuse_skip(config, report):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report
