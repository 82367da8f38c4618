"""A gate for LangGraph approvals."""
