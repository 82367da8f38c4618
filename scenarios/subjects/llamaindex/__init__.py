"""LlamaIndex Workflows as a subject."""
