"""Temporal as a subject."""
