"""Kind `conformance`."""
