"""Notes which line awaits each name look-up, since asyncio makes it on a thread of its own, whose
stack does not say."""

import asyncio
import json
from pathlib import Path
from typing import Any

from resumebench.scenarios.check.project import ENCLOSURE, users_line


def note_look_ups() -> None:
    look_up = asyncio.BaseEventLoop.getaddrinfo

    async def noting(loop: Any, host: Any, port: Any, **how: Any) -> Any:
        if line := users_line():
            name = host.decode(errors="replace") if isinstance(host, bytes) else str(host)
            with Path(ENCLOSURE, "look-ups").open("a") as file:
                file.write(json.dumps([name.lower(), str(port), *line]) + "\n")
        return await look_up(loop, host, port, **how)

    setattr(asyncio.BaseEventLoop, look_up.__name__, noting)
