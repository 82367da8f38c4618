"""Where the user's code stands, for a call that hangs."""

import asyncio
import sys
import traceback
from typing import Any

from resumebench.scenarios.check.project import as_the_users, is_users


def whereabouts(loop: asyncio.AbstractEventLoop | None) -> str:
    stacks = [traceback.extract_stack(frame) for frame in sys._current_frames().values()]
    frames = [frame for stack in stacks for frame in stack]
    for task in asyncio.all_tasks(loop) if loop else ():
        waiting: Any = task.get_coro()
        while frame := getattr(waiting, "cr_frame", None):
            frames += traceback.extract_stack(frame, 1)
            waiting = waiting.cr_await
    own = [frame for frame in frames if is_users(frame.filename)]
    return as_the_users("".join(traceback.format_list(own[-8:])).rstrip())
