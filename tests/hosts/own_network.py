"""Run in network and mount namespaces of its own: a name server, a host, and code that wants it."""

import contextlib
import fcntl
import json
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from enclosed import Runner, open_lab

from resumebench.hosts.remote.confinement.names import asked_for

HOST = "192.0.2.7"
SET_FLAGS, SET_ADDRESS = 0x8914, 0x8916
ATTEMPTS = (
    "socket.create_connection(('bank.test', 8000))",
    "socket.create_connection((socket.gethostbyname('mail.test'), 2500))",
    "import psycopg; psycopg.pq.PGconn.connect(b'host=db.test')",
    f"socket.create_connection(('{HOST}', 8000))",
    "socket.getfqdn(); socket.getfqdn('192.0.2.9')",
)


def set_up(folder):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    with socket.socket() as control:
        fcntl.ioctl(control, SET_FLAGS, struct.pack("16sH22x", b"lo", 1))
        address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(HOST))
        fcntl.ioctl(control, SET_ADDRESS, address)
    for name, text in (
        ("resolv.conf", "nameserver 127.0.0.1"),
        ("nsswitch.conf", "hosts: files dns"),
    ):
        (folder / name).write_text(text + "\n")
        subprocess.run(["mount", "--bind", folder / name, f"/etc/{name}"], check=True)


def serve_names(server, asked):
    while True:
        query, client = server.recvfrom(512)
        asked.append(name := asked_for(query))
        question = query[12 : 12 + len(name) + 6]
        has_one = name.endswith(".test") and question[-4:-2] == b"\0\1"
        record = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(HOST)
        header = query[:2] + struct.pack("!5H", 0x8180, 1, has_one, 0, 0)
        server.sendto(header + question + record * has_one, client)


def reached(servers):
    for server in servers:
        server.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                yield server.accept()[0].getsockname()[0]


def main(folder):
    set_up(folder)
    names, asked, found = socket.socket(type=socket.SOCK_DGRAM), [], {}
    names.bind(("127.0.0.1", 53))
    threading.Thread(target=serve_names, args=[names, asked], daemon=True).start()
    servers = [socket.create_server((HOST, port)) for port in (8000, 2500, 5432)]
    with open_lab() as lab:
        for case, hosts in (("closed", []), ("allowed", ["bank.test:8000"])):
            ran = Runner(lab, folder)(*ATTEMPTS, allow_hosts=hosts)
            found[case] = {
                "refused": ran.refused,
                "asked": [*asked],
                "reached": [*reached(servers)],
            }
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
