"""The load generator, which runs on a host in an environment of its own."""
