"""One module per framework. Only workers import them; the orchestrator reads `catalog`."""
