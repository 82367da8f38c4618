"""The calls that a `ToolNode` makes in a gated run. Of LangChain, this needs only its core."""
