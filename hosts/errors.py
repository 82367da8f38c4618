"""A released import path. The errors are defined in `resumebench.errors`."""

from resumebench.errors import BadInput, CallFailed, HostLost, InstrumentError

__all__ = ["BadInput", "CallFailed", "HostLost", "InstrumentError"]
