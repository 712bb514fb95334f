"""Notice a part of the question in a column with a name of the user's own. It may be a solution, so it never joins."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from trl_search.answers.quantity import read_quantity
from trl_search.answers.reference import read_reference
from trl_search.errors import BadProblem, InputError
from trl_search.problems.conversation import all_text, read_messages
from trl_search.problems.layout.columns import Columns
from trl_search.problems.names import CHOICES, cell, fold, may_hold_the_solution

MIN_ROWS = 10
"""Fewer rows without numbers in their questions may be chance, unless they are all the rows."""
_MAY_BE_CONTEXT = {"description", "content", "statement", "sentence", "sentences", "evidence", "facts", "code"}
_SIGNS = {
    "numbers": "it has numbers, and the questions have none",
    "name": "it is longer than the questions",
    "options": "it has a list, and the references are letters that the questions lack",
}
_DIGIT = re.compile(r"\d")


def require_whole_questions(rows: Iterable[Any], columns: Columns, source: str) -> None:
    """Raises `InputError` if an unused column looks like a part of the question in most rows."""
    names = [name for name in columns.unused if not may_hold_the_solution(name)]
    if columns.template or not names:
        return
    signs: Counter[tuple[str, str]] = Counter()
    count = 0
    for row in rows:
        try:
            if isinstance(row, dict) and not cell(row, columns.image):
                question = all_text(columns.context.join(read_messages(columns.question(row)), row))
                signs.update((name, sign) for name in names if (sign := _sign(row, name, question, columns)))
                count += 1
        except BadProblem:
            continue
    for (name, sign), seen in signs.most_common():
        if seen > count / 2 and (sign != "numbers" or seen >= min(MIN_ROWS, max(2, count))):
            cure = f"Add it with `prompt_template` '{{{name}}} {columns.as_template()}'"
            cure = "Move the options to a column `choices`" if sign == "options" else cure
            raise InputError(
                f"{name!r} in {source} is not used, and may be a part of the question: {_SIGNS[sign]}. "
                f"{cure}, or leave it out with `prompt_template` '{columns.as_template()}'."
            )


def _sign(row: dict[str, Any], name: str, question: str, columns: Columns) -> str | None:
    value = cell(row, name)
    if isinstance(value, dict):
        value = next((value[key] for key in CHOICES if key in value), list(value) if "A" in value else None)
    if isinstance(value, list) and len(value) > 1 and not columns.choices.names:
        letter = str(columns.reference(row)).strip("() ")
        if re.fullmatch("[A-J]", letter) and not re.search(rf"(?i)\b{letter} ?[.):]", question):
            return "options"
    if not isinstance(value, str) or len(value.split(maxsplit=3)) < 4:
        return None
    parent = columns.problems[0].rpartition(".")[0]
    may_be_context = fold(name) in _MAY_BE_CONTEXT or parent and name.startswith(f"{parent}.")
    if may_be_context and len(value) > len(question) and question not in value:
        return "name"
    # Only a numeric answer needs numbers. Beside others they may be the tests that the user's reward runs.
    has_the_numbers = not _DIGIT.search(question) and _DIGIT.search(value) and _is_a_number(columns.reference(row))
    return "numbers" if has_the_numbers else None


def _is_a_number(reference: Any) -> bool:
    try:
        return bool(read_quantity(read_reference(reference).normal))
    except BadProblem:
        return False
