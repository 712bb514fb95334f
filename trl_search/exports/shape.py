"""The form of a row that TRL's trainers read: conversational or plain, with or without images."""

import json
from typing import Any

import pyarrow as pa
from datasets import Features, Image, Json, List, Value

from trl_search.messages import Messages, in_parts, plain_text
from trl_search.problems.problem import Problem

Row = dict[str, Any]
TEXT, INTEGER, NUMBER, BOOLEAN = map(Value, ("string", "int64", "float64", "bool"))


class RowShape:
    """`plain` rows are text, for a model with no chat template."""

    def __init__(self, plain: bool, has_images: bool, has_tools: bool, template_kwargs: Any):
        self._plain, self._has_images, self._has_tools = plain, has_images, has_tools
        self.content = List({"type": TEXT, "text": TEXT}) if has_images else TEXT
        self.turns = TEXT if plain else List({"role": TEXT, "content": self.content})
        """The type of a reply."""
        self.prompt = List(Json()) if has_tools and not plain else self.turns
        self.common = Features({"problem_id": TEXT} | ({"images": List(Image())} if has_images else {}))
        """The columns that every row has."""
        self.common |= {"tools": TEXT} if has_tools else {}
        self._template = {"chat_template_kwargs": template_kwargs} if template_kwargs and not plain else {}
        if self._template:
            self.common |= Features.from_arrow_schema(pa.Table.from_pylist([self._template]).schema)

    def shared(self, problem: Problem) -> Row:
        """The prompt and the common columns."""
        prompt: Any = plain_text(problem.messages) if self._plain else self._conversation(problem.messages)
        if self._has_tools and not self._plain:
            prompt = [json.dumps(turn, default=str) for turn in prompt]
        row = {"problem_id": problem.id, "prompt": prompt, **self._template}
        if self._has_images:
            row["images"] = [{"bytes": image, "path": None} for image in problem.images]
        if self._has_tools:
            row["tools"] = problem.tools and json.dumps(problem.tools)
        return row

    def reply(self, text: str) -> Any:
        return text if self._plain else self._conversation([{"role": "assistant", "content": text}])

    def _conversation(self, messages: Messages) -> Messages:
        return in_parts(messages) if self._has_images else messages
