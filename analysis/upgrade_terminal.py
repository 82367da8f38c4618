"""An upgrade in the terminal: the report's own tables."""

from resumebench.analysis.upgrade_figures import sections as tables

__all__ = ["tables"]
