"""Kind `upgrade`."""
