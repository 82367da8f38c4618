"""Kind `fault`."""
