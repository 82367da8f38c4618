"""Options that cover both tests/ and core/tests/."""

import compileall
import gc
from pathlib import Path

import pytest

_SOURCES = ("src/resumebench", "analysis", "hosts", "orchestrator", "scenarios", "core/resumegate")
# Files that take minutes, and mostly wait, go first. The short ones then fill the gaps at the end.
_LONGEST_FIRST = (
    "tests/hosts/test_hosts.py",
    "tests/orchestrator/services/",
    "tests/scenarios/test_",
    "tests/orchestrator/kinds/",
    "tests/test_packaging.py",
    "core/tests/generated/",
    "tests/orchestrator/",
    "tests/",
)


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


def pytest_collection_modifyitems(items):
    def place(item):
        places = (n for n, start in enumerate(_LONGEST_FIRST) if item.nodeid.startswith(start))
        return next(places, len(_LONGEST_FIRST))

    items.sort(key=place)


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
