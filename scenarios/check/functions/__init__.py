"""The worker's side of a file with the functions `start`, `answer` and `status`."""
