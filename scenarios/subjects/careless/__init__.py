"""A small agent of our own that makes the mistakes of real frameworks, when it is told to."""
