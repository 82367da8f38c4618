"""Kind `growth`."""
