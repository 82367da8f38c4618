"""LangGraph as a subject."""
