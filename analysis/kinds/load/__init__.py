"""Kind `load`."""
