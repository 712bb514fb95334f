"""What datasets usually call their columns, and how a name finds its cell."""

import re
from functools import lru_cache
from typing import Any

# Each list is in order of precedence.
PROBLEM = (
    *("prompt", "problem", "question", "input", "messages", "conversations", "conversation"),
    *("question_stem", "question_text", "problem_text", "query", "instruction", "qa.question"),
)
STEM = ("stem", "question", "text")
"""Where a problem that has fields keeps its text."""
ANSWER = ("answer", "final_answer", "solution", "target", "ground_truth", "answerKey", "golden", "completion")
SPANS = ("answers_spans.spans", "answers.text")
"""What each annotator answered."""
OTHER_ANSWER = ("expected_answer", "correct_answer", "gold_answer", "qa.answer", *SPANS)
RIGHT_CHOICE = ("correct", "correct_option", "label", "gold", "answer_index", "cop")
"""References only beside choices: elsewhere `label` is a topic, and `correct` a verdict."""
CHOICES = ("choices", "options", "answer_choices", "multiple_choice_targets", "endings")
CONTEXT = (
    *("task_prefix", "instruction", "background", "context", "passage", "paragraph", "article", "document", "story"),
    *("narrative", "scenario", "situation", "vignette", "stimulus", "excerpt", "preamble", "body"),
    *("given_info", "premise"),
    *("pre_text", "table_title", "table", "post_text"),
)
"""In the order in which they stand before the question."""
SYSTEM = ("system_prompt", "system_message")
_SOLUTION_WORDS = re.compile(
    "solution|answer|rationale|expla|^exp$|reason|analysis|steps|work|^cot|proof|equation|formula|response|generation"
    "|completion|output|target|label|mask|hint|lecture|support"
)


@lru_cache(maxsize=4096)
def fold(name: Any) -> str:
    """Without what differs between spellings of one name: letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", str(name)).casefold()


def cell(row: dict[str, Any], name: str | None) -> Any:
    """A column's value. Dots lead into nested fields, and letter case and spaces do not matter."""
    if name is None:
        return None
    if name in row:
        return row[name]
    folded = fold(name)
    for key in row:
        if fold(key) == folded:
            return row[key]
    head, dot, rest = name.partition(".")
    return cell(inner, rest) if dot and isinstance(inner := cell(row, head), dict) else None


def is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    if isinstance(value, float):
        return value == value
    return bool(value) if isinstance(value, list | tuple | dict) else value is not None


def first_filled(row: dict[str, Any], names: tuple[str, ...]) -> str | None:
    """The first of these columns that has a value in this row, or else the first."""
    if len(names) > 1:
        return next((name for name in names if is_filled(cell(row, name))), names[0])
    return names[0] if names else None


_PROBLEM, _ANSWER = frozenset(map(fold, PROBLEM)), frozenset(map(fold, (*ANSWER, *OTHER_ANSWER, *RIGHT_CHOICE)))


def names_a_problem(name: Any) -> bool:
    return fold(name) in _PROBLEM


def names_a_reference(name: Any) -> bool:
    return fold(name) in _ANSWER


def may_hold_the_solution(name: Any) -> bool:
    return bool(_SOLUTION_WORDS.search(fold(name)))


def context_rank(name: Any) -> int | None:
    """The place in `CONTEXT` of a name such as `passage`, `passage_text`, `question_context` or `context_2`."""
    pattern = r"(?:question|problem|reading|input)?{}s?(?:text|content)?\d*"
    ranks = (rank for rank, usual in enumerate(CONTEXT) if re.fullmatch(pattern.format(fold(usual)), fold(name)))
    return next(ranks, None)
