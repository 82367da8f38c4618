"""Kind `chaos`: faults together, searched and shrunk."""
