"""Options under which the SDK's bundled program has nothing of the user's, and reaches nobody."""

import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import claude_agent_sdk

from resumebench.scenarios.receiver.formats import format_for
from resumebench.scenarios.receiver.messages import Reply, Request
from resumebench.scenarios.receiver.server import Receiver

_BUNDLED = Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude"
_QUIET = {
    "ANTHROPIC_API_KEY": "unused",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_SDK_READS_SESSION_STATE": "1",  # as the SDK sets it
    "CLAUDE_CODE_ENTRYPOINT": "sdk-py",  # likewise
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    "MCP_TIMEOUT": "600000",  # or it would go on without the tools of a worker that is frozen
}

# From the messages of a request: the text of the reply, and its calls by id.
Model = Callable[[Sequence[Any]], tuple[str, dict[str, Any]]]


@contextmanager
def enclosed(model: Model) -> Iterator[dict[str, Any]]:
    """Gives fields of `ClaudeAgentOptions`, and plays the model on loopback."""
    if not _BUNDLED.exists():  # The SDK would go on to the user's own installation.
        raise FileNotFoundError("claude-agent-sdk has no bundled program for this platform")

    def reply(request: Request) -> Reply:
        if not (form := format_for(request)):
            return Reply.error(f"the scripted model has no {request}", 404, "not_found_error")
        asked = request.fields_as_sent()
        try:
            return form(asked, os.urandom(8).hex(), *model(asked["messages"]))
        except Exception as error:
            return Reply.error(f"the scripted model failed: {error}", 500)

    receiver = Receiver((), lambda *_: None, reply)
    with tempfile.TemporaryDirectory() as home, receiver.listening() as port:
        env = {
            **_QUIET,
            **dict.fromkeys(("HOME", "TMPDIR", "CLAUDE_SECURESTORAGE_CONFIG_DIR"), home),
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}",
            "CLAUDE_CONFIG_DIR": f"{home}/config",
            "PATH": home,
        }
        launcher = [sys.executable, "-IS", str(Path(__file__).with_name("launcher.py"))]
        names = ",".join([*env, "CLAUDE_AGENT_SDK_VERSION"])
        command = shlex.join([*launcher, str(os.getpid()), names, str(_BUNDLED)])
        script = Path(home, "claude")
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o700)
        yield {
            "cli_path": script,
            "cwd": home,
            "env": env,
            # The SDK passes this only if it starts the program itself. It makes a resumed session
            # wait for the hooks.
            "extra_args": {"await-initialize": None},
            "setting_sources": [],
            "strict_mcp_config": True,
            "tools": [],
        }
