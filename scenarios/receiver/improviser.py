"""A model that has no script yet. It makes one up from the tools and forms that it is offered."""

from collections.abc import Mapping
from typing import Any

from resumebench.scenarios.receiver.conversation import Conversation, texts_in
from resumebench.scenarios.receiver.messages import Reply, Request
from resumebench.scenarios.receiver.model import ScriptedModel

_CUE_LENGTH = 50
_DEEPEST = 6
_NO_TOOL = "DeferredToolPlaceholder"  # the Claude Agent SDK offers it, and says never to call it
_PLAIN = {"string": "example", "integer": 1, "number": 1, "boolean": True, "null": None}


class Improviser(ScriptedModel):
    """It fills in any form, calls every tool once, and has nothing more to say."""

    def reply(self, request: Request) -> Reply:
        asked, script = request.fields_as_sent(), list(self.script)
        tools = [tool.get("function", tool) for tool in asked.get("tools") or ()]
        calls = [
            {"name": tool["name"], "args": example_of(_schema_of(tool))}
            for tool in tools
            if "name" in tool and tool["name"] != _NO_TOOL
        ]
        form = (asked.get("response_format") or {}).get("json_schema")
        form = form or (asked.get("text") or asked.get("output_config") or {}).get("format") or {}
        choice = asked.get("tool_choice")
        names_a_tool = isinstance(choice, dict) and ("name" in choice or "function" in choice)
        if "schema" in form or names_a_tool:
            so_far = Conversation(asked)
            said = texts_in(so_far.instructions or so_far.messages)
            cue = max(said, key=len).strip()[:_CUE_LENGTH]
            content = example_of(form["schema"]) if form else ""
            turn = [{"when": cue, "content": content, "tool_calls": [] if form else calls}]
            script += [turn] * (turn not in script)
        else:
            cued = [turn for turn in script if turn[0]["when"]]
            turns = [turn for turn in script if turn not in cued]
            if calls and not turns[1:]:
                turns = [[{"when": "", "content": "", "tool_calls": calls}]]
            script = [*turns[:1] * bool(turns and turns[0][0]["tool_calls"]), _DONE, *cued]
        self.script = script
        return super().reply(request)


_DONE = [{"when": "", "content": "Done.", "tool_calls": []}]


def _schema_of(tool: Mapping[str, Any]) -> Any:
    return tool.get("parameters") or tool.get("input_schema") or {}


def example_of(schema: Mapping[str, Any], root: Any = None, depth: int = 0) -> Any:
    """A value that fits a JSON Schema, if that asks for nothing but types."""
    root = root or schema
    if depth > _DEEPEST:
        return None
    if "$ref" in schema:
        return example_of(root.get("$defs", {}).get(schema["$ref"].split("/")[-1], {}), root, depth)
    if schema.get("default") is not None:
        return schema["default"]
    if "const" in schema or "enum" in schema:
        return schema["const"] if "const" in schema else schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return example_of(choices[0], root, depth + 1)
    if schema.get("type") == "array":
        return [example_of(schema.get("items", {}), root, depth + 1)]
    if (kind := str(schema.get("type"))) in _PLAIN:
        return _PLAIN[kind]
    return {k: example_of(v, root, depth + 1) for k, v in schema.get("properties", {}).items()}
