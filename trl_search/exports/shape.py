"""The form of a row that TRL's trainers read: conversational or plain, with or without images."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from datasets import Features, Image, List, Value

from trl_search.problems.messages import Messages, in_parts
from trl_search.problems.problem import Problem

Row = dict[str, Any]
TEXT, INTEGER, NUMBER, BOOLEAN = map(Value, ("string", "int64", "float64", "bool"))


class RowShape:
    """`as_text` turns a prompt's messages into plain text. Without it, rows are conversational."""

    def __init__(self, as_text: Callable[[Messages], str] | None, has_images: bool, template_kwargs: Any):
        self._as_text, self._has_images = as_text, has_images
        content = List({"type": TEXT, "text": TEXT}) if has_images else TEXT
        self.turns = TEXT if as_text else List({"role": TEXT, "content": content})
        """The type of a prompt or a reply."""
        self.common = Features({"problem_id": TEXT} | ({"images": List(Image())} if has_images else {}))
        """The columns that every row has."""
        self._template = {"chat_template_kwargs": template_kwargs} if template_kwargs and not as_text else {}
        if self._template:
            self.common |= Features.from_arrow_schema(pa.Table.from_pylist([self._template]).schema)

    def shared(self, problem: Problem) -> Row:
        """The prompt and the common columns."""
        prompt = self._as_text(problem.messages) if self._as_text else self._conversation(problem.messages)
        row = {"problem_id": problem.id, "prompt": prompt, **self._template}
        if self._has_images:
            row["images"] = [{"bytes": image, "path": None} for image in problem.images]
        return row

    def reply(self, text: str) -> Any:
        return text if self._as_text else self._conversation([{"role": "assistant", "content": text}])

    def _conversation(self, messages: Messages) -> Messages:
        return in_parts(messages) if self._has_images else messages
