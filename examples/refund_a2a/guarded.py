"""The same agent behind the gate, which accepts one answer and makes its refund once."""

import os
import sys

from a2a.helpers import get_data_parts
from server import Refunds, pay, serve

from resumegate import Approvals
from resumegate.adapters.a2a import effect, guard

# The lease is short only so that the check is quick.
approvals = Approvals(os.environ["APPROVALS"], lease_s=1)
executor = Refunds(effect(approvals)(pay))
guard(executor, approvals, is_yes=lambda message: get_data_parts(message.parts) == [{"ok": True}])
serve(executor, int(sys.argv[1]))
