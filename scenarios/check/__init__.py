"""The worker side of `resumebench check`. It runs in the environment of the user."""
