"""The part of a worked solution that a rollout may start with."""

from itertools import takewhile
from typing import Any

from trl_search.answers.extract import find_statement
from trl_search.answers.reference import reference_text
from trl_search.answers.thinking import opening_of
from trl_search.search.steps import split_steps


def opening_steps(solution: Any) -> list[str]:
    """Its steps, but for the last one and any from which the final answer could be copied by its mark."""
    text = reference_text(solution) if isinstance(solution, str | list) else ""
    return list(takewhile(_marks_no_answer, split_steps(text)[:-1]))


def prefix_ids(tokenizer: Any, prompt_ids: list[int], prefix: str, max_completion_length: int) -> list[int]:
    """The tokens with which `prefix` follows the prompt. They leave the model at least a quarter of its length."""
    if opening := opening_of(tokenizer.decode(prompt_ids[-8:])):
        prefix = prefix.removeprefix(opening.strip()).lstrip()
    return tokenizer.encode(prefix, add_special_tokens=False)[: max_completion_length * 3 // 4]


def _marks_no_answer(step: str) -> bool:
    return not ((statement := find_statement(step)) and statement.marked)
