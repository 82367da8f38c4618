"""The gate for the tools of `langchain.agents.create_agent`."""

from resumegate.langchain.middleware import OnceMiddleware

__all__ = ["OnceMiddleware"]
