"""A container's stream, as an engine that is reached over TLS sends it."""

import socket
import ssl
import struct
from concurrent.futures import ThreadPoolExecutor

from resumebench.hosts.transports.docker_host import _ContainerStream


def encrypted(end, protocol):
    context = ssl.SSLContext(protocol)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("aNULL:@SECLEVEL=0")  # needs no certificate
    return context.wrap_socket(end, server_side=protocol == ssl.PROTOCOL_TLS_SERVER)


def test_frames_that_share_a_tls_record_are_read_without_waiting_for_more():
    frames = [(1, b"first"), (2, b"a warning"), (1, b"second")]
    protocols = [ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT]
    with ThreadPoolExecutor(2) as pool:
        engine, ours = pool.map(encrypted, socket.socketpair(), protocols)
        stream = _ContainerStream(ours)
        with engine:
            engine.sendall(b"".join(struct.pack(">BxxxL", n, len(b)) + b for n, b in frames))
            assert [pool.submit(stream.read).result(30) for _ in "12"] == [b"first", b"second"]
        assert (stream.read(), stream.last_errors()) == (b"", "a warning")
        stream.close()
