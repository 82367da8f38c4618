"""Kind `kill`."""
