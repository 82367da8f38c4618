"""Confines a user's code: the kernel stops its system calls, and the agent decides on each."""
