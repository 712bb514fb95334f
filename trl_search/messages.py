"""Conversations, whose contents are text or lists of text and image parts."""

import re
from typing import Any

Messages = list[dict[str, Any]]


def content_text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content or ())


def last_text(value: Any) -> str:
    """The text of a plain prompt or completion, or of a conversation's last turn."""
    return value if isinstance(value, str) else content_text(value[-1]["content"])


def append_text(messages: Messages, text: str) -> Messages:
    """With `text` at the end of the last turn."""
    content = messages[-1]["content"]
    if isinstance(content, str):
        content += text
    elif content and content[-1]["type"] == "text":
        # Not a part of its own: some templates trim each part, and would join the two with no space.
        content = content[:-1] + parts(content[-1]["text"] + text)
    else:
        content = content + parts(text)
    return [*messages[:-1], {**messages[-1], "content": content}]


def parts(content: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def in_parts(messages: Messages) -> Messages:
    """The form that the templates of vision-language models expect."""
    return [{**message, "content": parts(message["content"])} for message in messages]


def plain_text(messages: Messages) -> str:
    """The conversation for a base model, which has no chat template."""
    labels = {"user": "Problem: ", "assistant": "Solution: "}
    turns = [labels.get(message["role"], "") + content_text(message["content"]) for message in messages]
    return "\n\n".join([*turns, "Solution:"])


def from_plain_text(text: str) -> Messages | None:
    """The inverse of `plain_text`, for a single question."""
    if not (match := re.fullmatch(r"(?:(.*?)\n\n)??Problem: (.*)\n\nSolution:", text, re.DOTALL)):
        return None
    return [
        {"role": role, "content": part} for role, part in zip(("system", "user"), match.groups(), strict=True) if part
    ]


PLAIN_STOPS = ("\nProblem:", "\nQuestion:", "\nQ:")
"""Where a base model starts to invent the next problem."""
