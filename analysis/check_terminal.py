"""What `resumebench report` prints of a check."""

from resumebench.analysis.check_figures import sections as tables

__all__ = ["tables"]
