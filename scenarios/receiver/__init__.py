"""The HTTP server that stands in for a payment provider or a model. Standard library only."""
