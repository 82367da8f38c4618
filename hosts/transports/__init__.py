"""The ways to reach a host: this machine, Docker and SSH."""
