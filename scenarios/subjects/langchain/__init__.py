"""LangChain as a subject."""
