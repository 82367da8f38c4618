"""The machine that the orchestrator runs on."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from resumebench.hosts.host import LOOPBACK, Stream

_EXIT_WAIT_S = 10


@dataclass(frozen=True)
class _LocalStream:
    process: "subprocess.Popen[bytes]"
    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def write(self, data: bytes) -> None:
        self.stdin.write(data)
        self.stdin.flush()

    def read(self) -> bytes:
        return self.stdout.read1(1 << 16)  # type: ignore[attr-defined,no-any-return]

    def last_errors(self) -> str:
        size = os.fstat(self.stderr.fileno()).st_size
        return os.pread(self.stderr.fileno(), 2000, max(0, size - 2000)).decode(errors="replace")

    def cut_off(self) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)


@dataclass(frozen=True)
class LocalHost:
    name: str = "local"
    python: str | None = None
    kind: str = "local"
    private_address: str = LOOPBACK

    @contextlib.contextmanager
    def launch(self, argv: Sequence[str]) -> Iterator[Stream]:
        with tempfile.TemporaryFile() as stderr:
            # In a session of its own, so that it outlives a Ctrl-C long enough to clean up.
            process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
            )
            assert process.stdin and process.stdout
            try:
                yield _LocalStream(process, process.stdin, process.stdout, stderr)
            finally:
                process.terminate()
                try:
                    process.wait(_EXIT_WAIT_S)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()
                for pipe in (process.stdin, process.stdout):
                    with contextlib.suppress(OSError):
                        pipe.close()
