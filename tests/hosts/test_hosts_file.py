"""The parts of hosts that need no host: the file, the clock, the words and the sweep."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.analysis.report.hosts_figures import what_they_were
from resumebench.errors import BadInput
from resumebench.hosts.clock import Clock, Ping
from resumebench.hosts.hosts_file import read_hosts
from resumebench.hosts.remote.agent import owner
from resumebench.hosts.transports.known_hosts import look_up
from resumebench.hosts.transports.ssh_config import Destination, parse_destination

SSH = '[[host]]\nkind = "ssh"\naddress = "a"\n'


@pytest.fixture
def read(tmp_path):
    def from_text(text, python=None):
        (tmp_path / "hosts.toml").write_text(text)
        return read_hosts(tmp_path / "hosts.toml", python)

    return from_text


def test_names_paths_and_spellings(read, tmp_path):
    (tmp_path / "my key").touch()
    ssh, *others = read(
        '[[Host]]\nKind = "SSH"\naddress = " me@lab "\nport = "2222"\nkey_file = "my key"\n'
        + '[[Host]]\nkind = "docker"\n' * 2
        + '[[Host]]\nkind = "local"\n',
        sys.executable,
    )
    assert ssh.destination == Destination("lab", 2222, "me", tmp_path / "my key")
    assert [host.name for host in others] == ["docker-1", "docker-2", "local"]
    assert [host.python for host in [ssh, *others]] == [None, None, None, sys.executable]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "lists no hosts"),
        ('host = "a"', "lists no hosts"),
        ('kind = "ssh"', r'"kind" belongs to no \[\[host\]\]'),
        ('[[host]]\naddress = "a"', 'host 1: "kind" must be one of'),
        ('[[host]]\nkind = "dokcer"', 'Did you mean "docker"'),
        ('[[host]]\nkind = "ssh"', 'needs "address"'),
        ('[[host]]\nkind = "docker"\nport = 22', 'unknown docker host key "port"'),
        ('[[host]]\nkind = "local"\npython = "./absent"', "absent is not a program"),
        ('[[host]]\nkind = "ssh"\naddress = "-oProxyCommand=x"', "is not an address"),
        (SSH + SSH + 'keyfile = "k"', 'host 2: .*Did you mean "key_file"'),
        (SSH + 'key_file = "absent"', "absent, which is not a file"),
        (SSH + 'password = "hunter2"', r'key "password"(?!.*hunter2)'),
        (SSH + "port = 70000", "from 1 to 65535"),
        (SSH + "port = true", "from 1 to 65535"),
        (SSH + "user = 7", '"user" must be one line of text'),
        (SSH + 'user = " "', '"user" must be one line of text'),
        (SSH + 'user = "a\\nb"', '"user" must be one line of text'),
        (SSH + f'name = "{"n" * 65}"', '"name" must be one line of at most 64'),
        (SSH + 'user = "a"\nUser = "b"', 'key "user" is given twice'),
        ((SSH + 'name = "x"\n') * 2, 'host 2: the name "x" is taken'),
        (SSH * 65, "the limit is 64"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(read, text, said):
    with pytest.raises(BadInput, match=said):
        read(text)


def test_python_is_not_silently_ignored(read):
    with pytest.raises(BadInput, match="--python is for local hosts"):
        read(SSH, sys.executable)


@given(
    st.dictionaries(
        st.sampled_from(["address", "port", "user", "name", "python", "key_file", "jump"]),
        st.one_of(st.text(max_size=12), st.integers(), st.booleans(), st.lists(st.integers())),
    )
)
def test_any_table_is_read_or_refused(read, table):
    lines = [f"{key} = {json.dumps(value)}" for key, value in table.items()]
    try:
        (host,) = read("\n".join(["[[host]]", 'kind = "ssh"', *lines]))
    except BadInput as refusal:
        assert "hosts.toml" in str(refusal)
    else:
        assert not host.destination.address.startswith("-")


@given(
    st.sampled_from([None, "me", "me@corp"]),
    st.one_of(st.ip_addresses().map(str), st.sampled_from(["lab", "a-1.example"])),
    st.none() | st.integers(1, 65535),
)
def test_a_destination_is_read_as_written(user, address, port):
    text = f"[{address}]" if port and ":" in address else address
    text = (f"{user}@" if user else "") + text + (f":{port}" if port else "")
    assert parse_destination(text) == Destination(address, port, user)


def test_known_hosts_patterns(tmp_path):
    (tmp_path / "known").write_text("*.lab,!old.lab t A\r\n[x.lab]:22?? t B\n# x.lab t C\n")
    found = {
        name: set(look_up(name, [tmp_path / "absent", tmp_path / "known"]).keys)
        for name in ("x.lab", "old.lab", "[x.lab]:2222", "x:2222")
    }
    assert found == {"x.lab": {"A"}, "old.lab": set(), "[x.lab]:2222": {"B"}, "x:2222": set()}


@given(
    st.integers(-(10**15), 10**15),
    st.floats(-1e-4, 1e-4),
    st.lists(st.tuples(st.integers(0, 10**8), st.integers(0, 10**8)), min_size=1, max_size=50),
)
def test_the_true_offset_is_within_the_bound_whatever_the_delays(offset_ns, drift, delays):
    clock, now_ns = Clock(), 0
    for out_ns, back_ns in delays:
        read_ns = now_ns + out_ns
        clock.observe(Ping(now_ns, read_ns + offset_ns + int(read_ns * drift), read_ns + back_ns))
        now_ns = read_ns + back_ns + 900_000_000
        assert abs(offset_ns + now_ns * drift - clock.offset_ns) <= clock.error_ns


@pytest.mark.parametrize(
    ("kernels", "networks", "said"),
    [
        ("ab", "11", "were separate machines"),
        ("aa", "12", "containers on one kernel, in 2 network namespaces, and not separate"),
        ("aa", "11", "processes on one machine"),
        ("aab", "123", "some of them shared a machine"),
        (["", "a"], "12", "not known"),
    ],
)
def test_hosts_are_called_what_they_were(kernels, networks, said):
    hosts = [
        {"kind": "docker", "boot_id": kernel, "network_namespace": network}
        for kernel, network in zip(kernels, networks, strict=True)
    ]
    assert said in what_they_were(hosts)


def test_only_a_process_known_to_be_gone_has_ended():
    code = "from resumebench.hosts.remote.agent import owner; print(owner.this_process())"
    gone = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert owner.has_ended(gone)
    assert not owner.has_ended(owner.this_process())
    assert not owner.has_ended(json.dumps({**json.loads(gone), "place": ["another machine"]}))
    assert not any(map(owner.has_ended, ["", "[]", "{}"]))
