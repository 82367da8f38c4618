"""Calls that have an effect: which may begin, and what is recorded of each."""
