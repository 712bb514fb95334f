"""One row, understood."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trl_search.answers.options import options_in
from trl_search.answers.quality import QualityRules
from trl_search.answers.reference import read_reference
from trl_search.errors import BadProblem
from trl_search.messages import Messages, append_text, content_text, from_plain_text, last_text
from trl_search.problems.config import ProblemConfig
from trl_search.problems.conversation import all_text, read_messages, read_tools
from trl_search.problems.images import place_images, read_images
from trl_search.problems.layout.columns import Columns
from trl_search.problems.names import cell, first_filled, is_filled
from trl_search.search.rows import RowRules
from trl_search.search.tree import Tree

MAX_LENGTH = 2_000_000


@dataclass
class Problem:
    row: int
    """Its place in the input, from 1."""
    id: str = ""
    """A hash of the messages, images and tools: the same problem has the same id in every file and run."""
    messages: Messages = field(default_factory=list)
    """What the model is asked."""
    answer: Any = None
    """The reference as typed, or the letter of the right choice."""
    choices: list[str] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)
    """The row itself."""
    skipped: str | None = None
    """Why it cannot be searched."""
    tools: list[dict[str, Any]] | None = None
    """The JSON schemas of the tools that the model may call."""

    @property
    def text(self) -> str:
        return last_text(self.messages) if self.messages else ""

    @property
    def uses_tools(self) -> bool:
        """Whether it has tools, or turns with more than a role and a content, as a call of a tool has."""
        return bool(self.tools) or any(len(turn) > 2 for turn in self.messages)

    @property
    def bare_answer(self) -> str | None:
        """The final answer of the reference or, if only a judge could find it, the whole reference."""
        try:
            return read_reference(self.answer).text
        except BadProblem:
            return self.answer if isinstance(self.answer, str | None) else json.dumps(self.answer, default=str)

    @property
    def chance(self) -> float:
        """How often a blind guess is right."""
        if options := self.choices or options_in(self.text):
            return 1 / max(2, len(options))
        try:
            return {"choice": 0.25, "yes_no": 0.5}.get(read_reference(self.answer).kind, 0.0)
        except BadProblem:
            return 0.0

    def question_id(self, instruction: str, system_prompt: str | None) -> str:
        """Like `id`, but the same whatever `instruction` and `system_prompt` a run has added."""
        *earlier, last = self.messages
        if earlier and earlier[0]["role"] == "system" and content_text(earlier[0]["content"]) == system_prompt:
            del earlier[0]
        question = {**last, "content": self.text.removesuffix(f"\n\n{instruction}")}
        return _identify([*earlier, question], self.images, self.tools)

    def with_instruction(self, instruction: str) -> Problem:
        """A problem that was read with no instruction, as it would have been read with this one."""
        messages = _instructed(self.messages, self.answer, instruction)
        if messages is self.messages:
            return self
        return replace(self, messages=messages, id=_identify(messages, self.images, self.tools))

    def quality_rules(self) -> QualityRules:
        """What tells whether a right solution is fit to train on."""
        asked = [turn for turn in self.messages if turn["role"] == "system"] + self.messages[-1:]
        return QualityRules(all_text(asked), self.answer)

    def new_tree(self, rules: RowRules | None = None) -> Tree:
        """With a build's `rules`, a right solution that has a flaw is not among the tree's solutions."""
        return Tree(self.id, self.chance, self.quality_rules() if rules else None, rules)


def make_problem(number: int, row: dict[str, Any], columns: Columns, config: ProblemConfig, folder: Path) -> Problem:
    """Raises `BadProblem` if the row cannot be made into a prompt."""
    images = _images(row, columns, folder)
    messages, reply = _question(row, columns, has_images=bool(images))
    answer = columns.reference(row) if columns.answers else reply

    options: list[str] = []
    if columns.choices.names and (choices := columns.choices.read(row)).texts:
        messages, options = choices.listed_after(messages), choices.texts
        if answer is not None:
            answer = columns.choice_reading.letter(choices, columns.choice_reference(row, choices, answer))
    messages = _instructed(messages, answer, config.instruction)
    system = own if is_filled(own := cell(row, columns.system)) else config.system_prompt
    if system and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": str(system)}, *messages]

    messages, images = place_images(messages, images) if images else (list(map(_text_only, messages)), [])
    tools = read_tools(cell(row, columns.tools)) if columns.tools else None
    return Problem(number, _identify(messages, images, tools), messages, answer, options, images, row, tools=tools)


def _images(row: dict[str, Any], columns: Columns, folder: Path) -> list[bytes]:
    images = read_images(cell(row, first_filled(row, columns.images)), folder) if columns.images else []
    for name in columns.more_images:
        # A numbered column keeps its place for `<image 2>`, even if it repeats a picture. Others may be copies.
        keeps_place = name[-1].isdigit() and not columns.images
        images += [image for image in read_images(cell(row, name), folder) if keeps_place or image not in images]
    return images


def _question(row: dict[str, Any], columns: Columns, has_images: bool) -> tuple[Messages, str | None]:
    """The messages with their context, and the reply that a conversation ends in."""
    asked = columns.question(row)
    from_a_run = "problem_id" in row and isinstance(asked, str)
    messages = from_a_run and from_plain_text(asked) or read_messages(asked)
    reply = messages.pop()["content"] if messages and messages[-1]["role"] == "assistant" else None
    if messages and messages[-1]["role"] != "user":
        raise BadProblem(f"it has no question: its last turn has the role {messages[-1]['role']!r}")
    if not messages or not (last_text(messages).strip() or has_images):
        raise BadProblem("it has no question")
    messages = columns.context.join(messages, row)
    if (length := sum(len(content_text(message["content"])) for message in messages)) > MAX_LENGTH:
        raise BadProblem(f"it has {length:,} characters; the limit is {MAX_LENGTH:,}")
    return messages, reply and content_text(reply)


def _instructed(messages: Messages, answer: Any, instruction: str) -> Messages:
    """A question that says how to answer, as the rows of an earlier run do, is not told twice."""
    text = last_text(messages)
    if answer is None or instruction in text or r"\boxed" in instruction and r"\boxed" in text:
        return messages
    return append_text(messages, f"\n\n{instruction}")


def _text_only(message: dict[str, Any]) -> dict[str, Any]:
    if isinstance(message["content"], str):
        return message
    if any(part["type"] == "image" for part in message["content"]):
        raise BadProblem("its text points to an image that it does not have")
    return {**message, "content": content_text(message["content"])}


def _identify(messages: Messages, images: list[bytes], tools: Any) -> str:
    try:
        digest = hashlib.sha256(
            "\0".join([f"{turn['role']}\0{content_text(turn['content'])}" for turn in messages]).encode()
        )
    except UnicodeEncodeError as error:
        raise BadProblem("its text holds half of a Unicode character") from error
    for image in images:
        digest.update(hashlib.sha256(image).digest())
    calls = [turn.get("tool_calls") for turn in messages]
    if tools or any(calls):
        digest.update(json.dumps([tools, calls], sort_keys=True, default=str).encode())
    return digest.hexdigest()[:16]
