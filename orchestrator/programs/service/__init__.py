"""A user's service: its replicas, and the workers that are its clients."""
