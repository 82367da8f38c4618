"""Frameworks of tool-calling agents as subjects, on one base."""
