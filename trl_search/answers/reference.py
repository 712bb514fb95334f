"""Read a reference: a bare answer, or a worked solution that ends in one."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from trl_search.answers.extract import find_statement, sentences
from trl_search.answers.notation import normalize
from trl_search.answers.prose import expressions, is_prose
from trl_search.answers.quantity import read_quantity
from trl_search.errors import BadProblem
from trl_search.messages import last_text

MAX_ANSWER_LENGTH = 1000
MAX_WORDS = 8
YES = {"yes", "true", "是", "是的", "对", "对的", "正确"}
NO = {"no", "false", "否", "不是", "不对", "错", "错误", "不正确"}
_CLOCK_OR_DATE = re.compile(r"\d\d?:[0-5]\d(:\d\d)?( ?[AaPp]\.?[Mm])?|\d{4}-\d\d-\d\d|\d+/\d+/\d+")
_PLACEHOLDERS = {
    "proof",
    "notfound",
    "not found",
    "unknown answer",
    "no answer",
    "todo",
    "tbd",
    "nan",
    "略",
    "见解析",
    "证明",
}


@dataclass(frozen=True)
class Reference:
    text: str
    """The bare answer, as it was typed."""
    normal: str
    kind: Literal["math", "choice", "yes_no", "words"]


def read_reference(cell: Any) -> Reference:
    """Raises `BadProblem`, with the reason, if no answer could be checked against `cell`."""
    return _read(reference_text(cell))


def require_reference(cell: Any) -> None:
    """All that a judge or a few-shot example asks of a reference."""
    if not reference_text(cell):
        raise BadProblem("the reference is empty")


def reference_text(cell: Any) -> str:
    """A cell as text. Several values are the parts of one answer, and a conversation ends in its answer."""
    if isinstance(cell, list | tuple):
        return last_text(cell).strip() if _is_conversation(cell) else ", ".join(map(reference_text, cell))
    if isinstance(cell, dict):
        if not isinstance(cell.get("text"), str):
            raise BadProblem(f"the reference has fields ({', '.join(cell)}); name one in `answer_column`, with a dot")
        return cell["text"]
    if isinstance(cell, float):
        return format(Decimal(repr(float(cell))), "f").removesuffix(".0")
    return "" if cell is None else str(cell).strip()


def _is_conversation(cell: Any) -> bool:
    return bool(cell) and isinstance(cell[-1], dict) and "content" in cell[-1]


@lru_cache(maxsize=4096)
def _read(text: str) -> Reference:
    if (statement := find_statement(text)) is None:
        raise BadProblem("the reference stops before it gives an answer")
    bare, normal = statement.text, normalize(statement.text)
    if not re.search(r"\w", normal) and "\\" not in normal:
        raise BadProblem("the reference is empty" if not text else f"the reference is only {text[:20]!r}")
    if normal.lower() in _PLACEHOLDERS:
        raise BadProblem(f"the reference is the placeholder {bare!r}")
    if letter := re.fullmatch(r"\(? ?([A-J]) ?\)?|\(([a-j])\)|\(([A-J])\) [^(]+", normal):
        return Reference(bare, (letter[1] or letter[2] or letter[3]).upper(), "choice")
    if (word := normal.lower()) in YES | NO:
        return Reference(bare, "yes" if word in YES else "no", "yes_no")
    if _CLOCK_OR_DATE.fullmatch(normal):  # As arithmetic, 2:30 would equal 1:15.
        return Reference(bare, normal, "words")
    if len(normal) <= MAX_ANSWER_LENGTH and (read_quantity(normal) or not is_prose(normal)):
        return Reference(bare, normal, "math")

    # What is left is a name or a short phrase, or a sentence with a value in it.
    words = len(re.findall(r"[a-zA-Z\d]+|[^\W\d]{1,2}", normal))
    sentence = re.search(r"\b(?:is|are|has|have|was|were)\b|[=是有为共]", normal) and re.search(r"\d", normal)
    if words <= MAX_WORDS and not sentence:
        return Reference(bare, normal, "words")
    values = {found.text for found in expressions(normalize(sentences(bare)[-1]))}
    if len(values) != 1:
        raise BadProblem(f"no final answer stands out in the reference {text[:60]!r}; mark it, or use a judge")
    value = values.pop()
    return Reference(value, value, "math")
