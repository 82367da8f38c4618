"""AutoGen as a subject."""
