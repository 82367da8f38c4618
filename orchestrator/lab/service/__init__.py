"""A user's service as a subject: its replicas, and the workers that are its clients."""
