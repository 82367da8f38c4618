"""A run under its lease: what may begin, and what is stored of it."""
