"""The gate with a store of its own, for any framework."""

from resumegate.approvals.api import Approvals

__all__ = ["Approvals"]
