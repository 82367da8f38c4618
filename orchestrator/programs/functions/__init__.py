"""A file with the functions `start`, `answer` and `status`, around any framework."""
