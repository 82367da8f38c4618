"""The README and the tutorial, followed as they stand; and the manual's links."""

import itertools
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))]
README = PAGES[0].read_text()

# What takes minutes is run with these further options, and its output is then not compared.
NARROWED = {
    "resumebench run demo": "--set reps=1 --set racers=2 --set node_ms=100 --set jitter_ms=0",
    "resumebench paper": "--quick --only kill",
    "resumebench scoreboard": "pydantic-graph",
}
# These have been run by whoever runs this test.
SET_UP = {"make demo", "make test", ". .venv/bin/activate"}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page, re.S | re.M)


def follow(page, cli, folder):
    """Saves each file, runs each program and command, and gives the commands' exit statuses."""
    statuses = []
    for language, text in blocks(page):
        if language == "python" and (named := re.match(r"# (\w+\.py)\n", text)):
            (folder / named[1]).write_text(text)
        elif language == "python":
            subprocess.run([sys.executable, "-c", text], cwd=folder, check=True, timeout=120)
        elif language == "console":
            for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, *shown = step.splitlines()
                statuses.append(run(cli, command, shown))
        else:
            assert language == "sh", f"nothing runs a block of {language}"
            commands = [line.partition("#")[0].strip() for line in text.splitlines()]
            statuses += [run(cli, command) for command in commands if command not in SET_UP]
    return statuses


def run(cli, command, shown=()):
    program, *arguments = shlex.split(f"{command} {NARROWED.get(command, '')}")
    assert program == "resumebench"
    done = cli(*arguments)
    assert done.returncode in (0, 1), done.stderr
    if command not in NARROWED:
        printed = alike(done.stdout)
        for line in shown:
            assert line == "..." or alike(line) in printed, f"{line}\nis not in\n{done.stdout}"
    return done.returncode


def alike(text):
    """Without what differs from run to run: times, the racer that came first, and spacing."""
    return " ".join(re.sub(r"\d+\.\d+|racer \d", "N", text).split())


def test_the_tutorial_fails_and_then_passes(cli, tmp_path):
    assert follow((ROOT / "docs/tutorial.md").read_text(), cli, tmp_path) == [0, 1, 0, 0]


def test_the_readme_leads_each_reader_to_a_result(cli, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    assert follow(README, cli, tmp_path) == [0, 1, 0]


def test_the_readme_shows_the_scoreboard_that_was_measured():
    measured = (ROOT / "results/scoreboard/scoreboard.md").read_text().partition("\n## ")[0]
    rows = [line for line in measured.splitlines() if line.startswith("|")]
    assert rows and "\n".join(rows) in README


def test_the_table_of_contents_has_every_page():
    contents = (ROOT / "docs/README.md").read_text()
    missing = {page.name for page in PAGES[2:] if f"({page.name})" not in contents}
    assert missing == {"README.md"}


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*\]\([^`\n]*`", "", page.read_text(), flags=re.S | re.M)
    for link in itertools.filterfalse(
        re.compile("https?:").match, re.findall(r"\]\((.*?)\)", prose)
    ):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
