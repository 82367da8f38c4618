"""The same server behind the gate, which accepts each confirmation once."""

import os
import sys

from server import server

from resumegate import Approvals
from resumegate.adapters.mcp_server import guard

# The lease is short only so that the check is quick.
guard(server, Approvals(os.environ["APPROVALS"], lease_s=1), is_yes=lambda form: form.get("ok"))
server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
