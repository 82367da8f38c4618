"""Logging in to real SSH servers, and the messages when a host cannot be used."""

import contextlib
import getpass
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from host_fixtures import new_key
from watching import wait_until

from resumebench.analysis.run import read_history
from resumebench.errors import BadInput, HostLost
from resumebench.hosts.backends.server import free_port
from resumebench.hosts.fleet import open_fleet, read_hosts
from resumebench.hosts.host import Endpoint
from resumebench.hosts.transports.ssh import SshHost
from resumebench.hosts.transports.ssh_config import Destination


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty ~/.ssh and no ssh-agent, whatever the user has."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").touch()
    return tmp_path / ".ssh"


@pytest.fixture
def table(ssh_servers):
    return ssh_servers[0].table


@pytest.fixture
def contact(hosts_file, tmp_path):
    def connect(*tables):
        with open_fleet(read_hosts(hosts_file(*tables)), tmp_path, lambda text: None) as fleet:
            return fleet.connections[0]

    return connect


def test_an_unknown_host_key_is_refused_with_the_command_that_adds_it(contact, table, home):
    with pytest.raises(BadInput, match=r'host "ssh-1": the host key .* unknown.*ssh-keyscan'):
        contact({**table, "known_hosts": None})
    assert not (home / "known_hosts").exists()


def test_a_changed_or_revoked_host_key_is_refused(contact, table, ssh_servers, home):
    right, wrong = (server.host_key for server in ssh_servers)
    (home / "known_hosts").write_text(f"{table['address']} {wrong}")
    with pytest.raises(BadInput, match=r'host "ssh-1": the host key .* changed.*ssh-keygen -R'):
        contact({**table, "known_hosts": None})
    (home / "known_hosts").write_text(f"{table['address']} {right}@revoked * {right}")
    with pytest.raises(BadInput, match="revoked"):
        contact({**table, "known_hosts": None})


def test_hashed_names_are_found_among_other_lines(contact, table, ssh_servers, home):
    shutil.copy(table["known_hosts"], home / "known_hosts")
    subprocess.run(["ssh-keygen", "-qH", "-f", home / "known_hosts"], check=True)
    with (home / "known_hosts").open("a") as file:
        file.write(f"@cert-authority *.example {ssh_servers[1].host_key}|1|torn x y\nnonsense\n")
    assert contact({**table, "known_hosts": None}).facts["boot_id"]


def test_every_host_that_cannot_be_used_is_named_at_once(contact, table, home):
    new_key(home / "stranger")
    with pytest.raises(BadInput) as refusal:
        contact(
            {**table, "name": "key", "key_file": str(home / "stranger")},
            {**table, "name": "user", "user": "no one"},
            {**table, "name": "port", "address": "127.0.0.1", "port": free_port()},
            {**table, "name": "python", "python": "/no such/python; echo ran"},
            {**table, "name": "public", "key_file": str(home / "stranger.pub")},
            table,
        )
    key, user, port, python, public = str(refusal.value).splitlines()
    assert key.startswith('host "key"') and "refused the login" in key and "key_file" in key
    assert user.startswith('host "user"') and 'as "no one"' in user
    assert port.startswith('host "port": cannot reach 127.0.0.1')
    assert python.startswith('host "python"') and "No such file" in python and "Install" in python
    assert "is not a private key" in public


def test_the_python_given_is_used_whatever_its_path_holds(contact, table, ssh_servers):
    folder = '/home/test er/it\'s "$HOME"'
    command = ["python3", "-m", "venv", "--without-pip", folder]
    assert ssh_servers[0].container.exec_run(command).exit_code == 0
    assert contact({**table, "python": '~/it\'s "$HOME"/bin/python'}).python.startswith(folder)


@pytest.fixture
def way_in(hosts_file, home):
    """The addresses of client and server, as the host's sshd saw them."""

    def ask(table):
        with open_fleet(read_hosts(hosts_file(table)), home, lambda text: None) as fleet:
            process = fleet.connections[0].spawn("ask", ["sh", "-c", "echo $SSH_CONNECTION"])
            process.wait(60)
        return process.lines[-1].split()[::2]

    return ask


def test_a_jump_host_may_use_the_key_of_the_host_behind_it(way_in, ssh_servers):
    jump, target = (server.table for server in ssh_servers)
    table = {**target, "jump": f"tester@{jump['address']}"}
    assert way_in(table) == [jump["address"], target["address"]]


def test_a_proxy_command_carries_the_connection(way_in, ssh_servers, home):
    jump, target = (server.table for server in ssh_servers)
    shutil.copy(jump["key_file"], home / "key")
    shutil.copy(jump["known_hosts"], home / "known")
    login = f"ssh -F /dev/null -i {home}/key -o UserKnownHostsFile={home}/known -o BatchMode=yes"
    (home / "config").write_text(
        f"Host lab\n HostName {target['address']}\n"
        f" ProxyCommand {login} -W %h:%p tester@{jump['address']}\n"
    )
    assert way_in({**target, "address": "lab"}) == [jump["address"], target["address"]]


def test_hosts_with_private_addresses_reach_each_other_directly(hosts_file, ssh_servers, home):
    tables = [{**s.table, "private_address": s.table["address"]} for s in ssh_servers]
    with open_fleet(read_hosts(hosts_file(*tables)), home, lambda text: None) as fleet:
        server, client = fleet.connections
        sshd = Endpoint(server.host.private_address, 22)
        assert fleet.route(client, sshd, at=server) == (tables[0]["address"], 22)


def test_a_name_from_ssh_config_leads_through_its_jump_host(way_in, ssh_servers, home):
    jump, target = ssh_servers
    shutil.copy(jump.table["key_file"], home / "my key")
    (home / "known_hosts").write_text(
        f"inner {jump.host_key}{target.table['address']} {target.host_key}"
    )
    (home / "config").write_text(f"Include {home}/more\n")
    (home / "more").write_text(
        f"Host bastion\n HostName {jump.table['address']}\n HostKeyAlias inner\n"
        f"Host lab\n HostName {target.table['address']}\n ProxyJump bastion\n"
        f'Host *\n User tester\n IdentityFile "{home}/my key"\n'
    )
    seen = way_in({"kind": "ssh", "address": "lab"})
    assert seen == [jump.table["address"], target.table["address"]]


def test_ssh_config_is_read_without_an_ssh_program(contact, table, home, monkeypatch):
    (home / "config").write_text(f"Host lab\n HostName {table['address']}\n User tester\n")
    monkeypatch.setenv("PATH", str(home))
    assert contact({**table, "address": "lab", "user": None}).facts["boot_id"]


@pytest.fixture
def ssh_agent(table):
    """The socket of an ssh-agent that holds the key which the servers accept."""
    with tempfile.TemporaryDirectory() as short:  # a socket's path has room for 100 bytes
        path = Path(short, "agent")
        with subprocess.Popen(["ssh-agent", "-D", "-a", path]) as agent:
            try:
                wait_until(path.exists, "ssh-agent listens")
                env = {**os.environ, "SSH_AUTH_SOCK": str(path)}
                subprocess.run(["ssh-add", "-q", table["key_file"]], check=True, env=env)
                yield str(path)
            finally:
                agent.terminate()


def locked_copy(key_file, path):
    shutil.copy(key_file, path)
    subprocess.run(["ssh-keygen", "-qp", "-N", "open sesame", "-f", path], check=True)
    return str(path)


def test_a_key_with_a_passphrase_works_through_ssh_agent(
    contact, table, home, ssh_agent, monkeypatch
):
    locked = locked_copy(table["key_file"], home / "locked")
    with pytest.raises(BadInput, match="passphrase: load it with ssh-add"):
        contact({**table, "key_file": locked})
    monkeypatch.setenv("SSH_AUTH_SOCK", ssh_agent)
    assert contact({**table, "key_file": locked}).facts["boot_id"]
    assert contact({**table, "key_file": None}).facts["boot_id"]


KEY = "IdentityFile {ssh}/key\n"
ONLY = "IdentityAgent {agent}\nIdentitiesOnly yes\n"
# Lines of ~/.ssh/config, and the refusal that they should lead to, if any.
SETTINGS = {
    "plain": (KEY, None),
    "revoked": (KEY + "RevokedHostKeys {ssh}/right.pub", "is revoked in"),
    "revoked in a KRL": (KEY + "RevokedHostKeys {ssh}/right.krl", "is revoked in"),
    "another revoked": (KEY + "RevokedHostKeys {ssh}/wrong.pub", None),
    "another revoked in a KRL": (KEY + "RevokedHostKeys {ssh}/wrong.krl", None),
    "revocations missing": (KEY + "RevokedHostKeys {ssh}/absent", "cannot be read"),
    "revocations damaged": (KEY + "RevokedHostKeys {ssh}/config", "cannot be read"),
    "other known hosts": (KEY + "UserKnownHostsFile /dev/null", "is unknown"),
    "no known hosts": (KEY + "UserKnownHostsFile none", "is unknown"),
    "two known hosts": (KEY + "UserKnownHostsFile /dev/null {ssh}/known_hosts", None),
    "alias not listed": (KEY + "HostKeyAlias elsewhere", "is unknown"),
    "match user": ("Match user tester\n" + KEY, None),
    "match user revokes": (KEY + "Match user tester\nRevokedHostKeys {ssh}/right.pub", "revoked"),
    "match another user": ("Match user {me}\n" + KEY, "none fits"),
    "agent named": ("IdentityAgent {agent}", None),
    "agent by variable": ("IdentityAgent $MY_AGENT", None),
    "agent switched off": ("IdentityAgent none", "none fits"),
    "only another key": (ONLY + "IdentityFile {ssh}/locked-stranger", "none fits"),
    "only a locked key": (ONLY + "IdentityFile {ssh}/locked", None),
    "only a public key": (ONLY + "IdentityFile {ssh}/public.pub", None),
    "only its public half": (ONLY + "IdentityFile {ssh}/public", None),
    "jump as the same user": (KEY + "Host lab\nProxyJump %r@{jump}", None),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_ssh_config_means_what_it_means_to_ssh(case, ssh_servers, ssh_agent, home, monkeypatch):
    (lines, refusal), (server, jump) = SETTINGS[case], ssh_servers
    key_file = server.table["key_file"]
    shutil.copy(key_file, home / "key")
    shutil.copy(f"{key_file}.pub", home / "public.pub")
    shutil.copy(server.table["known_hosts"], home / "known_hosts")
    if "locked" in lines:
        new_key(home / "stranger")
        locked_copy(
            home / "stranger" if "stranger" in lines else key_file, home / lines.split("/")[-1]
        )
    for name, key in (("right", server.host_key), ("wrong", jump.host_key)):
        (home / f"{name}.pub").write_text(f"# Stolen\n\n{key}")
        subprocess.run(["ssh-keygen", "-qkf", f"{name}.krl", f"{name}.pub"], cwd=home, check=True)
    monkeypatch.setenv("MY_AGENT", ssh_agent)
    if case == "agent switched off":
        monkeypatch.setenv("SSH_AUTH_SOCK", ssh_agent)
    places = {"ssh": home, "agent": ssh_agent, "jump": jump.table["address"]}
    # The last lines stand for ssh's defaults, which lie in the account's home and not in $HOME.
    (home / "config").write_text(
        lines.format(**places, me=getpass.getuser())
        + f"\nHost lab\nHostName {server.table['address']}\nHost *\nStrictHostKeyChecking yes"
        + f"\nBatchMode yes\nUserKnownHostsFile {home}/known_hosts\nIdentityFile {home}/absent\n"
    )
    command = ["ssh", "-F", home / "config", "tester@lab", "true"]
    by_ssh = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (by_ssh.returncode != 0) == bool(refusal), by_ssh.stderr
    with (
        pytest.raises(BadInput, match=refusal) if refusal else contextlib.nullcontext(),
        SshHost("lab", Destination("lab", user="tester")).launch(["true"]),
    ):
        pass


def test_sqlite_across_hosts_is_refused_before_any_trial(cli, hosts_file, table, tmp_path):
    path = hosts_file({"kind": "local"}, table)
    done = cli("run", "race", "--set", "backend=sqlite", "--hosts", path, "--out", "run")
    assert done.returncode == 2
    assert 'host "ssh-1"' in done.stderr and 'backend = "postgres"' in done.stderr
    assert not read_history(tmp_path / "run")


def test_clean_removes_the_folders_of_an_agent_that_was_killed(cli, hosts_file, table, tmp_path):
    path = hosts_file(table, {**table, "name": "alive"})
    with open_fleet(read_hosts(path), tmp_path, lambda text: None) as fleet:
        killed, alive = fleet.connections
        folders = {killed.home, killed.folder()}
        with contextlib.suppress(HostLost):
            killed.spawn("kill", ["sh", "-c", "kill -KILL $PPID"])
        killed.await_loss()
        removed = cli("clean", "--hosts", path).stdout
    assert all(f"folder {folder} on ssh-1" in removed for folder in folders)
    assert alive.home not in removed


def test_no_docker_engine(contact, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{free_port()}")
    with pytest.raises(BadInput, match=r'host "docker": no Docker engine answers\. Start Docker'):
        contact({"kind": "docker"})


def test_an_image_that_cannot_be_had_or_lacks_the_python(contact, docker_engine):
    with pytest.raises(BadInput, match=r'host "docker": .* cannot be pulled.*base_image\.sh'):
        contact({"kind": "docker", "image": f"127.0.0.1:{free_port()}/absent"})
    with pytest.raises(BadInput, match=r'(?s)host "docker": python9 did not start.*No such file'):
        contact({"kind": "docker", "python": "python9"})
