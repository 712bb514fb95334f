"""Whether an unfinished solution has just worked out the answer."""

import re
from fractions import Fraction
from typing import Any

from trl_search.answers.extract import sentences, visible_text
from trl_search.answers.notation import normalize
from trl_search.answers.prose import expressions, numbers_in
from trl_search.answers.quantity import read_quantity, same_quantity
from trl_search.answers.reference import MAX_ANSWER_LENGTH, read_reference
from trl_search.errors import BadProblem
from trl_search.search.tree import Arrival


def arrival(solution: str, answer: Any, question: str) -> Arrival | None:
    """Whether its last equation ends in the reference, which must be a number that the question lacks.

    Unfinished thinking does not count, and nor does a formula, a code block or a tag that is still open.
    """
    text = visible_text(solution) or ""
    try:
        expected = read_quantity(read_reference(answer).normal) if "=" in text[-MAX_ANSWER_LENGTH:] else None
    except BadProblem:
        return None
    if not expected or _is_open(text) or not (equations := _equations(text[-MAX_ANSWER_LENGTH:])):
        return None
    results = [found for found in expressions(normalize(equations[-1])) if found.computed]
    if not results or results[-1].doubted or not (result := read_quantity(results[-1].text)):
        return None
    with_unit = read_quantity(results[-1].text + results[-1].unit)
    measured = with_unit if with_unit and with_unit.measure else result
    if not same_quantity(measured, expected, question) or result in numbers_in(question):
        return None
    return Arrival(results[-1].text, _values(question) - _values(" ".join(_equations(text))))


def _is_open(text: str) -> bool:
    if text.count("$$") % 2 or text.count("```") % 2:
        return True
    tags = ((f"<{name}>", f"</{name}>") for name in set(re.findall(r"<(\w+)>", text)))
    pairs = (r"\[", r"\]"), (r"\begin{", r"\end{"), *tags
    return any(text.count(opening) > text.count(closing) for opening, closing in pairs)


def _equations(text: str) -> list[str]:
    return [sentence for sentence in sentences(text) if "=" in sentence]


def _values(text: str) -> frozenset[Fraction]:
    return frozenset(number.value for number in numbers_in(normalize(text)))
