"""Servers that ask over a protocol. Each worker is a replica, and its own client."""
