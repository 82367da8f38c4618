"""pydantic-graph as a subject."""
