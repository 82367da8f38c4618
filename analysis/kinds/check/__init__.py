"""Kind `check`."""
