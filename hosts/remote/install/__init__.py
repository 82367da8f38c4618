"""Finds and makes the interpreters, packages and gate that workers need."""
