"""`bisect`, on an index of toy releases with known answers, and on a few of LangGraph's."""

import io
import json
import os
import re
import threading
import zipfile
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from packaging.version import Version

from resumebench.errors import BadInput
from resumebench.orchestrator.plan.releases import Release, releases_between
from resumebench.orchestrator.programs.frameworks import at_release, framework_named
from resumebench.orchestrator.run.bisect import Subjects

# By version: the day of March 2024 on which it came out, and its source.
PACKAGES = {
    "toyflow": {
        "1.0": (1, "PAYS = 1"),
        "1.0.post1": (2, "PAYS = 1"),
        "1.1": (3, "import no_such_module"),
        "1.2rc1": (4, "PAYS = 2"),
        "1.2": (5, "PAYS = 2"),
        "1.3": (6, "PAYS = 2"),
        "1.10": (7, "PAYS = 2"),
    },
    "toyhelp": {"1": (1, ""), "2": (5, ""), "3": (9, "")},
}
YANKED = "1.3"


def wheel(name, version):
    info, packed = f"{name}-{version}.dist-info", io.BytesIO()
    needs = "Requires-Dist: toyhelp\n" if name == "toyflow" else ""
    with zipfile.ZipFile(packed, "w") as files:
        files.writestr(f"{name}.py", PACKAGES[name][version][1])
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        files.writestr(f"{info}/METADATA", metadata)
        files.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files.writestr(f"{info}/RECORD", "")
    return packed.getvalue()


class Index(BaseHTTPRequestHandler):
    def do_GET(self):
        name, _, file = self.path.strip("/").partition("/")
        if name not in PACKAGES:
            self.send_error(404)
            return
        listed = [self.entry(name, version) for version in PACKAGES[name]]
        page = {"meta": {"api-version": "1.1"}, "name": name, "files": listed}
        body = wheel(name, file.split("-")[1]) if file else json.dumps(page).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def entry(self, name, version):
        file = f"{name}-{version}-py3-none-any.whl"
        entry = {"filename": file, "url": file, "hashes": {}, "yanked": version == YANKED}
        # A companion comes out later on the same day.
        uploaded = f"2024-03-0{PACKAGES[name][version][0]}T{23 if name == 'toyhelp' else 10}:00:00Z"
        return entry | ({"upload-time": uploaded} if self.server.dated else {})

    def log_message(self, *_):
        pass


@pytest.fixture
def index(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.dated = True
        for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        monkeypatch.setenv("UV_NO_CACHE", "1")
        monkeypatch.setenv("RESUMEBENCH_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def bisect_toy(index, cli, tmp_path):
    source = (Path(__file__).parents[3] / "examples" / "own_subject.py").read_text()
    repeated = "for _ in range(toyflow.PAYS): self._probe.emit("
    source = source.replace("self._probe.emit(", repeated)
    (tmp_path / "flow.py").write_text(f"{source}\nimport toyflow\n")
    keys = ["subject=flow.py toyflow", "probe=interrupt", "gate=none", "reps=1"]
    command = ["bisect", "conformance", "--package=ToyFlow", "--out=b"]
    return lambda *more: cli(*command, *(f"--set={key}" for key in keys), *more)


def installed(folder):
    (versions,) = json.loads((folder / "manifest.json").read_text())["packages"].values()
    return versions


def test_releases_come_from_the_configured_index_in_order(index):
    found = releases_between("toyflow", Version("1.0.0"), Version("1.10"))
    days = {"1.0": 1, "1.0.post1": 2, "1.1": 3, "1.2": 5, "1.10": 7}
    assert found == [Release(version, date(2024, 3, day)) for version, day in days.items()]
    index.dated = False
    found = releases_between("toyflow", Version("1.2rc1"), Version(YANKED))
    assert found == [Release(version, None) for version in ("1.2rc1", "1.2", YANKED)]
    with pytest.raises(BadInput, match=r"has no toyflow 1\.4 "):
        releases_between("toyflow", Version("1.0"), Version("1.4"))


@pytest.mark.slow
def test_a_skip_leaves_a_range_and_companions_are_of_their_day(bisect_toy, tmp_path):
    done = bisect_toy("--good=1.0.post1", "--bad=1.2")
    assert done.returncode == 3, done.stderr
    assert "changed at toyflow 1.1 or 1.2." in done.stdout
    assert "Skipped 1.1: " in done.stdout and "no_such_module" in done.stdout
    assert "may be the cause: toyhelp 1 to 2." in done.stdout and "Warning" not in done.stdout
    assert installed(tmp_path / "b" / "1.2")["toyhelp"] == "2"
    again = bisect_toy("--good=1.2", "--bad=1.0.post1", "--continue")
    assert (again.returncode, again.stdout) == (3, done.stdout), again.stderr


@pytest.mark.slow
def test_without_upload_times_it_takes_the_newest_companions(bisect_toy, index, tmp_path):
    index.dated = False
    done = bisect_toy("--good=1.0", "--bad=1.2rc1")
    assert done.returncode == 3, done.stderr
    assert "Warning: each release ran with the newest companions" in done.stdout
    assert installed(tmp_path / "b" / "1.0")["toyhelp"] == "3"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("good", "said"), [("1.2", "no verdict differs"), ("1.1", "toyflow 1.1 gives no verdict")]
)
def test_the_two_ends_have_to_differ(bisect_toy, good, said):
    done = bisect_toy(f"--good={good}", "--bad=1.10")
    assert done.returncode == 2 and said in done.stderr, done.stderr


@pytest.mark.slow
def test_it_finds_the_release_that_broke_forks(cli, tmp_path):
    ends = ["--package=langgraph", "--good=0.6.4", "--bad=0.6.6", "--out=b"]
    probes = "--set=probe=fork,two-questions-one-step"  # the same release mended the second
    done = cli("bisect", "conformance", *ends, probes, "--set=gate=none", "--set=reps=1")
    assert done.returncode == 0, done.stderr
    assert "changed at langgraph 0.6.5, the release after 0.6.4." in done.stdout
    assert "probe fork: held at 0.6.4, violated at 0.6.5" in done.stdout
    assert "one-step: violated at 0.6.4, held at 0.6.5" in done.stdout
    assert re.findall(r"(\d) of 2 changed", done.stdout) == ["0", "2", "2"]
    assert installed(tmp_path / "b" / "0.6.5")["langgraph"] == "0.6.5"


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("--good=latest", '--good: "latest" is not the number of a release'),
        ("--bad=1.0.0", "are both 1.0"),
        ("--package=langgraph==1", "is not a name"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, tmp_path, option, said):
    done = cli("bisect", "race", "--package=langgraph", "--good=1.0", "--bad=2.0", option)
    assert done.returncode == 2 and said in done.stderr, done.stderr
    assert not list(tmp_path.iterdir())


def test_only_the_subjects_that_name_the_package_are_run():
    scenario, _ = Subjects("versions", [], "langgraph").at(Release("1.2.9", date(2026, 7, 10)))
    (program,) = {cell.program for cell in scenario.cells}
    assert program.text == "langgraph==1.2.9 @2026-07-10"
    # The paper's companions could be newer than the day.
    assert [text for text in program.environment.requirements if "==" in text] == [
        "langgraph==1.2.9"
    ]
    with pytest.raises(BadInput, match='no subject of race names "dbos"'):
        Subjects("race", [], "dbos")


@pytest.mark.parametrize(
    ("subject", "package", "expected"),
    [
        ("langgraph==latest psycopg==3.3.4", "langgraph", "langgraph==2 psycopg==3.3.4"),
        ("langgraph==0.4.8 @2020-01-01", "psycopg", "langgraph==0.4.8 psycopg==2"),
        ("llamaindex", "llama-index-workflows", "llamaindex==2"),
        ("dbos SQLAlchemy[asyncio]==1", "sqlalchemy", "dbos sqlalchemy[asyncio]==2"),
    ],
)
def test_a_subject_keeps_its_other_pins(subject, package, expected):
    text = at_release(framework_named(subject), package, "2", date(2025, 1, 2))
    assert text == f"{expected} @2025-01-02" == framework_named(text).text


@pytest.mark.parametrize("day", ["@", "@2025-13-01", "@20250101", "@2025-01-01 @2025-01-02"])
def test_a_subject_takes_one_real_date(day):
    with pytest.raises(ValueError, match="is not one date"):
        framework_named(f"langgraph {day}")
