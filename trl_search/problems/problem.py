"""One row, understood."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trl_search.answers.reference import read_reference, reference_text
from trl_search.errors import BadProblem
from trl_search.messages import Messages, append_text, content_text, from_plain_text, last_text
from trl_search.problems.choices import read_choices
from trl_search.problems.columns import Columns, cell
from trl_search.problems.config import ProblemConfig
from trl_search.problems.images import place_images, read_images
from trl_search.search.tree import Tree

MAX_LENGTH = 2_000_000


@dataclass
class Problem:
    row: int
    """Its place in the input, from 1."""
    id: str = ""
    """A hash of the messages and images: the same problem has the same id in every file and run."""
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

    @property
    def text(self) -> str:
        return last_text(self.messages) if self.messages else ""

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
        if self.choices:
            return 1 / max(2, len(self.choices))
        try:
            kind = read_reference(self.answer).kind
        except BadProblem:
            return 0.0
        if kind == "choice":
            listed = len(set(re.findall(r"(?<!\w)([A-J])[.):]", self.text)))
            return 1 / (listed if listed > 1 else 4)
        return 0.5 if kind == "yes_no" else 0.0

    def new_tree(self) -> Tree:
        return Tree(self.id, self.chance)


def make_problem(number: int, row: dict[str, Any], columns: Columns, config: ProblemConfig, folder: Path) -> Problem:
    """Raises `BadProblem` if the row cannot be made into a prompt."""
    asked = columns.fill_template(row) if columns.template else cell(row, columns.problem)
    from_a_run = "problem_id" in row and isinstance(asked, str)
    messages = from_a_run and from_plain_text(asked) or _conversation(asked)
    reply = messages.pop()["content"] if messages and messages[-1]["role"] == "assistant" else None
    answer = cell(row, columns.answer) if columns.answer else reply and content_text(reply)
    images = read_images(cell(row, columns.image), folder)
    if not messages or messages[-1]["role"] != "user" or not (last_text(messages).strip() or images):
        raise BadProblem("it has no question")
    if (length := sum(len(content_text(message["content"])) for message in messages)) > MAX_LENGTH:
        raise BadProblem(f"it has {length:,} characters; the limit is {MAX_LENGTH:,}")

    choices = read_choices(cell(row, columns.choices))
    if choices.texts:
        if choices.listing() not in last_text(messages):
            messages = append_text(messages, f"\n\n{choices.listing()}")
        if answer is not None:
            answer = choices.letter_of(answer) or choices.letter_of(read_reference(answer).text)
            if answer is None:
                raise BadProblem(f"its reference {reference_text(cell(row, columns.answer))[:40]!r} is not a choice")
    # A problem that already says how to answer, as the rows of an earlier run do, is not told twice.
    told = (
        config.instruction in last_text(messages)
        or r"\boxed" in config.instruction
        and r"\boxed" in last_text(messages)
    )
    if answer is not None and not told:
        messages = append_text(messages, f"\n\n{config.instruction}")
    if config.system_prompt and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": config.system_prompt}, *messages]

    if images:
        messages, images = place_images(messages, images)
    elif any(
        part["type"] == "image" for turn in messages if isinstance(turn["content"], list) for part in turn["content"]
    ):
        raise BadProblem("its text points to an image that it does not have")
    else:
        messages = [{**message, "content": content_text(message["content"])} for message in messages]
    return Problem(number, _identify(messages, images), messages, answer, choices.texts, images, row)


def _conversation(value: Any) -> Messages:
    if not isinstance(value, list):
        if isinstance(value, dict):
            raise BadProblem(f"its problem has fields ({', '.join(value)}); name one in `problem_column`, with a dot")
        return [{"role": "user", "content": "" if value is None or value != value else str(value).strip()}]
    try:
        return [{"role": turn["role"], "content": _content(turn["content"])} for turn in value]
    except (KeyError, TypeError) as error:
        raise BadProblem("its messages do not each have a `role` and a `content` of text and images") from error


def _content(content: Any) -> Any:
    if isinstance(content, str):
        return content
    return [
        {"type": "image"} if part["type"] == "image" else {"type": "text", "text": part["text"] + ""}
        for part in content
    ]


def _identify(messages: Messages, images: list[bytes]) -> str:
    try:
        digest = hashlib.sha256(
            "\0".join(f"{turn['role']}\0{content_text(turn['content'])}" for turn in messages).encode()
        )
    except UnicodeEncodeError as error:
        raise BadProblem("its text holds half of a Unicode character") from error
    for image in images:
        digest.update(hashlib.sha256(image).digest())
    return digest.hexdigest()[:16]
