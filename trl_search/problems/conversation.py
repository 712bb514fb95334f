"""A cell becomes the messages of a conversation, and a `tools` cell its schemas."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from trl_search.errors import BadProblem
from trl_search.messages import Messages, content_text
from trl_search.problems.names import is_filled

_OPENS_TURNS = re.compile(r"\s*\[\s*\{")
_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}


def parse_literal(text: str) -> Any:
    """The list or mapping that a table's cell holds, in JSON or as Python prints it. Any other text is returned."""
    if text.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("error")  # A backslash that escapes nothing: Python did not print this.
            return ast.literal_eval(text.strip())
    return text


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(turn, dict) and ("role" in turn or "from" in turn) for turn in value[:1]
    )


def as_conversation(value: Any) -> Any:
    """A conversation that was saved as text becomes a list again."""
    if isinstance(value, str) and _OPENS_TURNS.match(value) and is_conversation(parsed := parse_literal(value)):
        return parsed
    return value


def read_messages(value: Any) -> Messages:
    """From a question, or from turns with `role` and `content` or with ShareGPT's `from` and `value`."""
    value = as_conversation(value)
    if isinstance(value, dict):
        raise BadProblem(f"its problem has fields ({', '.join(value)}); name one in `problem_column`, with a dot")
    if not isinstance(value, list):
        return [{"role": "user", "content": str(value).strip() if is_filled(value) else ""}]
    try:
        return list(map(_turn, value))
    except (KeyError, TypeError, AttributeError) as error:
        raise BadProblem("its messages do not each have a `role` and a `content` of text and images") from error


def all_text(messages: Messages) -> str:
    return " ".join([content_text(message["content"]) for message in messages])


def read_tools(value: Any) -> list[dict[str, Any]] | None:
    tools = parse_literal(value) if isinstance(value, str) else value
    if not is_filled(tools) or tools == "null":
        return None
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise BadProblem("its `tools` are not a list of JSON schemas; correct them, or rename that column")
    return tools


def _turn(turn: dict[str, Any]) -> dict[str, Any]:
    """Other fields, such as `tool_calls` and `name`, stay for the chat template."""
    role_key, content_key = ("role", "content") if "role" in turn else ("from", "value")
    others = {key: value for key, value in turn.items() if key not in (role_key, content_key) and is_filled(value)}
    if turn[role_key] == "function_call":
        raise BadProblem("it has a `function_call` turn; write that as an assistant turn with `tool_calls`")
    content = turn.get(content_key) or "" if "tool_calls" in others else turn[content_key]
    return {"role": _ROLES.get(turn[role_key], turn[role_key]), "content": _content(content), **others}


def _content(content: Any) -> Any:
    if isinstance(content, str):
        return content
    return [
        {"type": "image"} if part["type"] == "image" else {"type": "text", "text": part["text"] + ""}
        for part in content
    ]
