"""A user's LangGraph workflow."""
