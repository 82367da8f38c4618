"""A whole service, seen from outside: its file, and the clients that talk to it."""
