"""Kinds `race` and `window`, which share the window model."""
