"""Becomes the SDK's program, cut off from the user's environment: launcher.py PARENT NAMES ARGV...

The SDK hands its program all the variables of the worker, among them the user's keys and proxies.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    parent, names, *argv = sys.argv[1:]
    if sys.platform == "linux":  # Elsewhere the program ends soon after its input does.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() == int(parent):
        kept = {name: os.environ[name] for name in names.split(",") if name in os.environ}
        os.execve(argv[0], argv, kept)
