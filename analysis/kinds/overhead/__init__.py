"""Kind `overhead`."""
