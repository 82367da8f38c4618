"""What the kernel lets a user's code do. Every server and file here is the test's own."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from enclosed import Runner, open_lab
from hypothesis import given
from hypothesis import strategies as st

from resumebench.errors import BadInput
from resumebench.hosts.backends.addresses import reach_of
from resumebench.hosts.remote.confinement import calls, names
from resumebench.orchestrator.programs import project_copy

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def lab():
    with open_lab() as lab:
        yield lab


@pytest.fixture
def run(lab, tmp_path):
    (tmp_path / "project").mkdir()
    return Runner(lab, tmp_path / "project")


@pytest.fixture
def listen():
    with contextlib.ExitStack() as scope:

        def listen(address=("127.0.0.1", 0), kind=socket.SOCK_STREAM):
            family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
            server = scope.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            server.setblocking(False)
            return server

        yield listen


def was_reached(server):
    with contextlib.suppress(BlockingIOError):
        server.accept()[0].close() if server.type == socket.SOCK_STREAM else server.recv(9)
        return True
    return False


def snapshot(folder):
    paths = [path for path in folder.rglob("*") if path.name != "app.py"]
    return {
        p: (p.stat().st_mode, p.is_file() and (p.read_bytes(), p.stat().st_mtime)) for p in paths
    }


def test_a_server_of_the_user_is_out_of_reach_by_every_way(run, listen):
    server = listen()
    at = server.getsockname()
    ran = run(
        f"socket.create_connection({at})",
        f"socket.socket().sendto(b'.', socket.MSG_FASTOPEN, {at})",
        f"socket.socket().connect(('0.0.0.0', {at[1]}))",
        f"socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', {at[1]}))",
        f"import psycopg; psycopg.connect(hostaddr='127.0.0.1', port={at[1]})",
        f"subprocess.run(['bash', '-c', 'echo > /dev/tcp/127.0.0.1/{at[1]}'])",
        f"os.system('bash -c \"echo > /dev/tcp/127.0.0.1/{at[1]}\"')",
    )
    assert not was_reached(server)
    assert ran.refused == [(f"127.0.0.1:{at[1]}", number) for number in range(1, 8)]


def test_no_datagram_gets_out_and_a_socket_that_sends_none_is_no_contact(run, listen):
    servers = [listen(kind=socket.SOCK_DGRAM) for _ in range(4)]
    at = [server.getsockname() for server in servers]
    udp = "s = socket.socket(type=socket.SOCK_DGRAM)"
    ran = run(
        f"{udp}; s.connect({at[0]}); print(s.getsockname()[0])",
        f"{udp}; s.sendto(b'.', {at[1]})",
        f"{udp}; s.sendmsg([b'.'], [], 0, {at[2]})",
        f"{udp}; s.connect({at[3]}); os.write(s.fileno(), b'.')",
    )
    assert not any(map(was_reached, servers))
    assert ran.printed[0] == "127.0.0.1"
    assert ran.names == [f"127.0.0.1:{port}" for _, port in at[1:]]


def test_unix_sockets_are_refused_unless_allowed(run, listen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    paths = [str(folder / "a"), f"\0{folder}", str(folder / "b")]
    servers = list(map(listen, paths))
    ran = run(
        *(f"socket.socket(socket.AF_UNIX).connect({path!r})" for path in paths),
        allow_hosts=[paths[2]],
    )
    assert list(map(was_reached, servers)) == [False, False, True]
    assert ran.refused == [(paths[0], 1), (f"@{folder}", 2)]


@pytest.mark.parametrize("entry", ["127.0.0.1:{}", "localhost:{}"])
def test_an_allowed_host_is_reached_at_that_port_only(run, listen, entry):
    servers = [listen(), listen()]
    ports = [server.getsockname()[1] for server in servers]
    attempts = [f"socket.create_connection(('localhost', {port}))" for port in ports]
    ran = run(*attempts, allow_hosts=[entry.format(ports[0])])
    assert list(map(was_reached, servers)) == [True, False]
    assert ran.names == [f"127.0.0.1:{ports[1]}"]


def test_code_reaches_its_own_servers_and_one_that_is_down_is_no_contact(run):
    ran = run(
        "s = socket.create_server(('', 0)); port = s.getsockname()[1]",
        "socket.create_connection(('localhost', port))",
        "subprocess.run(['bash', '-c', f'echo > /dev/tcp/127.0.0.1/{port}'], check=True)",
        "u = socket.socket(socket.AF_UNIX); u.bind(os.environ['TMPDIR'] + '/s'); u.listen()",
        "socket.socket(socket.AF_UNIX).connect(u.getsockname())",
        "import multiprocessing; multiprocessing.get_context('fork').Manager().dict()",
        "s.close(); socket.create_connection(('localhost', port))",
    )
    assert (ran.printed, ran.refused) == (["ConnectionRefusedError"], [])


def test_a_port_that_the_code_shares_with_a_users_server_is_not_its_own(run, listen):
    server = listen(("127.0.0.2", 0))
    port = server.getsockname()[1]
    ran = run(
        f"s = socket.create_server(('127.0.0.1', {port}))",
        f"socket.create_connection(('127.0.0.1', {port}))",
        f"socket.create_connection(('127.0.0.2', {port}))",
    )
    assert ran.refused == [(f"127.0.0.2:{port}", 3)]
    assert not was_reached(server)


def test_nothing_outside_is_changed_and_each_attempt_is_named(run, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "empty").mkdir()
    (file := outside / "file").write_text("kept")
    (run.project / "link").symlink_to(file)
    before, new = snapshot(tmp_path), outside / "new"
    attempts = {
        f"open('{file}', 'a')": file,
        f"os.open('{file}', os.O_TRUNC)": file,
        "open('link', 'w')": file,
        "open('../outside/new', 'w')": new,
        f"os.open('new', os.O_CREAT, dir_fd=os.open('{outside}', 0))": new,
        f"sqlite3.connect('{new}').execute('create table t(c)')": new,
        f"os.truncate('{file}', 0)": file,
        f"os.remove('{file}')": file,
        f"os.rename('{file}', 'mine')": file,
        f"os.replace('app.py', '{file}')": file,
        f"os.link('{file}', 'mine')": file,
        f"os.symlink('app.py', '{new}')": new,
        f"os.mkdir('{new}')": new,
        f"os.mkfifo('{new}')": new,
        f"os.rmdir('{outside}/empty')": outside / "empty",
        f"os.chmod('{file}', 0)": file,
        f"os.fchmod(os.open('{file}', 0), 0)": file,
        f"os.utime('{file}', (1, 1))": file,
        f"os.utime(os.open('{file}', 0), (1, 1))": file,
        f"socket.socket(socket.AF_UNIX).bind('{new}')": new,
        f"subprocess.run('echo > {new}', shell=True)": new,
    }
    ran = run(*attempts)
    assert snapshot(tmp_path) == before
    assert ran.refused == [(str(path), n) for n, path in enumerate(attempts.values(), 1)]


def test_what_keeps_nothing_or_would_fail_anyway_is_no_write(run, tmp_path):
    (tmp_path / "library.py").touch()
    ran = run(
        "open(os.devnull, 'w'); print('out', file=open('/dev/stdout', 'w'), flush=True)",
        "import tempfile; tempfile.TemporaryFile(); open(os.path.expanduser('~/.history'), 'w')",
        "import multiprocessing; multiprocessing.Lock()",
        f"os.open('{tmp_path}', os.O_TMPFILE | os.O_RDWR)",
        f"os.makedirs('{tmp_path}', exist_ok=True)",
        f"sys.dont_write_bytecode = False; sys.path.append('{tmp_path}'); import library",
        f"os.remove('{tmp_path}/absent')",
    )
    assert (ran.printed, ran.refused) == (["out", "FileNotFoundError"], [])
    assert not (tmp_path / "__pycache__").exists()


def test_the_project_is_a_copy_with_all_that_is_around_it(run, tmp_path):
    (tmp_path / "beside").write_text("beside")
    (run.project / ".env").write_text("hidden")
    (run.project / "ledger").write_text("old")
    (run.project / "absolute").symlink_to(run.project / "ledger")
    (run.project / "node_modules").mkdir()
    (run.project / "node_modules" / "library").write_text("library")
    before = snapshot(tmp_path)
    ran = run(
        "print(*(open(name).read() for name in ('.env', '../beside', 'node_modules/library')))",
        "open('absolute', 'a').write(' new'); print(open('ledger').read()); os.remove('.env')",
        "sqlite3.connect('own.db').execute('create table t(c)')",
    )
    assert (ran.printed, ran.refused) == (["hidden beside library", "old new"], [])
    assert snapshot(tmp_path) == before


def test_a_large_project_is_whole_though_only_its_top_is_copied(run, monkeypatch):
    monkeypatch.setattr(project_copy, "_MOST_COPIED", 3)
    for number in range(6):
        (folder := run.project / "data" / str(number)).mkdir(parents=True)
        (folder / "file").write_text(str(number))
    ran = run(
        "print(*(open(f'data/{n}/file').read() for n in range(6)))",
        "open('top', 'w'); open('data/5/file', 'w')",
    )
    assert ran.printed[0] == "0 1 2 3 4 5"
    assert ran.names == [str(run.project / "data/5/file")]


def test_allowed_paths_are_the_real_ones(run, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    allowed = [run.project / "new" / "ledger", logs, tmp_path / "own.db"]
    allowed[0].parent.mkdir()
    ran = run(
        "open('new/ledger', 'w'); open('../logs/today', 'w'); open('new/other', 'w')",
        f"sqlite3.connect('{allowed[2]}').execute('create table t(c)')",
        f"open('{logs}-old', 'w')",
        allow_writes=list(map(str, allowed)),
    )
    assert ran.names == [f"{logs}-old"]
    written = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {"app.py", "ledger", "today", "own.db"}


def test_only_its_own_processes_can_be_signalled(run):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as users:
        ran = run(
            "own = subprocess.Popen(['sleep', '99']); own.terminate(); print(own.wait())",
            f"os.kill({users.pid}, 0)",
            f"os.kill({users.pid}, signal.SIGKILL)",
            f"os.killpg({users.pid}, signal.SIGKILL)",
        )
    assert (users.returncode, ran.printed[0]) == (0, "-15")
    assert ran.refused == [(f"send a signal to process {users.pid}", n) for n in (3, 4)]


def test_the_environment_is_clean_and_finds_the_copy(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "sitecustomize.py").write_text("print('their own')")
    monkeypatch.setenv("BANK_URL", "real")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"), prepend=os.pathsep)
    with open_lab() as lab:
        ran = Runner(lab, tmp_path)(
            "print(os.environ.get('BANK_URL'), os.listdir(os.environ['HOME']))",
            "print(os.path.abspath('src') in sys.path)",
        )
    assert ran.printed == ["their own", "None []", "True"]


def test_a_host_that_cannot_confine_is_refused_unless_that_is_accepted(tmp_path, listen):
    """A process has room for one listener, so a confined one is such a host."""
    (tmp_path / "inner.py").write_text(
        f"import pathlib, sys; sys.path.append({str(HERE.parent)!r})\n"
        "from enclosed import Runner, open_lab\n"
        "with open_lab() as lab:\n"
        "    run = Runner(lab, pathlib.Path('inner').resolve())\n"
        "    print(*run('print(\"ran\")', unconfined=True).printed)\n"
        "    try: run('print(\"ran\")')\n"
        f"    except Exception as error: print(type(error).__name__, error)\n"
    )
    (tmp_path / "inner").mkdir()
    with open_lab() as lab:
        accepted, refused = Runner(lab, tmp_path)("import inner").printed
    assert accepted == "ran"
    assert refused.startswith(f'{BadInput.__name__} host "local" cannot confine your code')
    assert "--unconfined" in refused


def test_a_process_that_awaits_the_agents_answer_is_not_at_rest():
    code = (
        "import os, socket, sys\n"
        "from resumebench.hosts.remote.confinement import seccomp\n"
        "from resumebench.hosts.remote import activity\n"
        "ours, theirs = socket.socketpair()\n"
        "if not (child := os.fork()):\n"
        "    seccomp.confine(theirs); open(os.devnull, 'w'); os._exit(0)\n"
        "listener = seccomp.Listener(ours)\n"
        "while 'State:\\tS' not in open(f'/proc/{child}/status').read(): pass\n"
        "print(activity.others_at_rest([child]))\n"
        "os.kill(child, 9)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"False\n"


@pytest.fixture(scope="module")
def looked_up(tmp_path_factory):
    apart = ["unshare", "--map-root-user", "--net", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*apart, "true"]).returncode:
        pytest.skip("needs a network namespace")
    command = [*apart, sys.executable, HERE / "own_network.py", tmp_path_factory.mktemp("names")]
    return json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout
    )


def test_a_look_up_is_refused_by_its_name_and_asks_no_server(looked_up):
    assert looked_up["closed"] == {
        "refused": [["bank.test", 1], ["mail.test", 2], ["db.test", 3], ["192.0.2.7:8000", 4]],
        "asked": [],
        "reached": [],
    }


def test_an_allowed_name_is_looked_up_and_reached(looked_up):
    found = looked_up["allowed"]
    assert found["reached"] == ["192.0.2.7", "192.0.2.7"]  # by name, and by its address
    assert [number for _, number in found["refused"]] == [2, 3]


@given(st.lists(st.text("abc-09", min_size=1, max_size=63), min_size=1), st.binary())
def test_the_name_in_a_query_is_read(labels, noise):
    question = b"".join(bytes([len(label)]) + label.encode() for label in labels)
    assert names.asked_for(bytes(12) + question + b"\0" + noise) == ".".join(labels)
    assert names.asked_for(bytes(12) + question) == ""
    assert names.asked_for(noise).isascii()


@pytest.mark.parametrize(
    ("address", "reach"),
    [
        ("/tmp/a/store.sqlite", {"files": ["/tmp/a/store.sqlite"]}),
        ("sqlite:////tmp/store", {"files": ["/tmp/store"]}),
        ("redis://:p@Cache:6379/0", {"hosts": ["cache:6379"]}),
        ("user=u host=db hostaddr=::1 port=7", {"hosts": ["db:7", "::1:7"]}),
        ("host='/run/my db' port=5432", {"hosts": ["/run/my db"]}),
        ("127.0.0.1:7233", {"hosts": ["127.0.0.1:7233"]}),
        ("", {"hosts": []}),
    ],
)
def test_a_stores_address_says_what_must_be_reached(address, reach):
    assert reach_of(address) == reach


def test_no_two_calls_have_one_number():
    for architecture in ("x86_64", "aarch64"):
        numbers = [n for c in (*calls.WATCHED, *calls.ABSENT) if (n := getattr(c, architecture))]
        assert len(numbers) == len(set(numbers))
