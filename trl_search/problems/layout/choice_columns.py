"""Where the options are: in one cell, in a column each, or as the right answer and some wrong ones."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

from trl_search.errors import BadProblem
from trl_search.problems.choices import Choices, read_choices, whole_number
from trl_search.problems.conversation import parse_literal
from trl_search.problems.layout.survey import Survey
from trl_search.problems.names import CHOICES, RIGHT_CHOICE, cell, first_filled, fold, is_filled

_OPTION = re.compile(r"(option|choice|alternative|opt|op|answer|ans|mcanswer|ending|sol|)([a-j]|\d\d?)")
_SURELY_OPTIONS = ("option", "choice", "alternative", "opt")
_WRONG = re.compile(r"(?:incorrectanswer|wronganswer|distractor)s?\d*")


@dataclass(frozen=True)
class ChoiceColumns:
    lists: tuple[str, ...] = ()
    each: tuple[str, ...] = ()
    """A column an option, such as `A` to `D` or `option_1` to `option_4`."""
    wrong: tuple[str, ...] = ()
    right: str | None = None
    """The right option, which is placed among the wrong ones."""

    @property
    def names(self) -> tuple[str, ...]:
        return *self.lists, *self.each, *self.wrong

    @property
    def count_from_one(self) -> bool:
        return bool(self.each) and fold(self.each[0]).endswith("1")

    def read(self, row: dict[str, Any]) -> Choices:
        if self.lists and is_filled(listed := cell(row, first_filled(row, self.lists))):
            return read_choices(listed)
        if self.each:
            texts = [value if is_filled(value := cell(row, name)) else None for name in self.each]
            if None in texts and any(text is not None for text in texts[texts.index(None) :]):
                raise BadProblem(f"its option {self.each[texts.index(None)]!r} is empty")
            return read_choices(texts)
        return read_choices(self._shuffled(row)) if self.wrong else Choices([], [])

    def _shuffled(self, row: dict[str, Any]) -> list[str]:
        """In an order that says nothing of the answer, and is the same in every run."""
        answer = cell(row, self.right)
        wrong: list[Any] = []
        for value in (cell(row, name) for name in self.wrong):
            listed = parse_literal(value) if isinstance(value, str) and len(self.wrong) == 1 else value
            wrong += listed if isinstance(listed, list) else [value]
        if not is_filled(answer) or not any(map(is_filled, wrong)):
            return []
        texts = sorted({str(text).strip() for text in (answer, *wrong) if is_filled(text)})
        return sorted(texts, key=lambda text: hashlib.sha256(ascii((text, texts)).encode()).digest())


def find_choice_columns(
    survey: Survey, problem: str | None, answers: tuple[str, ...], placed: Collection[str]
) -> ChoiceColumns:
    """`placed` are the columns that the problem is made of. Options that a template places as text are left to it."""
    columns = {name: fold(leaf) for name, leaf in survey.beside(problem).items() if name not in answers}
    usual = [*map(fold, CHOICES), "option", "choice"]
    if answers and fold(answers[0]) in map(fold, RIGHT_CHOICE):
        usual.append("answers")  # ReClor's options.
    lists = [
        name
        for wanted in usual
        for name, leaf in columns.items()
        if leaf == wanted
        and (wanted in map(fold, CHOICES) or isinstance(survey.examples[name], list))
        and not (name in placed and isinstance(survey.examples[name], str))
    ]
    each = next(
        (names for prefix, names in _series(columns).items() if _are_options(survey, prefix, names, answers)), ()
    )
    wrong = tuple(sorted(name for name, leaf in columns.items() if _WRONG.fullmatch(leaf)))
    if wrong and not lists and not each and not any(name in placed for name in wrong):
        # In the rows of an earlier run, `answer` is already a letter.
        right = [*survey.filled(["correct_answer", "original_answer"]), *answers]
        return ChoiceColumns(wrong=wrong, right=next(iter(right), None))
    return ChoiceColumns(tuple(lists), () if any(name in placed for name in each) else each)


def _series(columns: dict[str, str]) -> dict[str, tuple[str, ...]]:
    """By their prefix, the runs of two or more columns that count up from a, 0 or 1."""
    marked: dict[str, dict[str, str]] = defaultdict(dict)
    for name, leaf in columns.items():
        if match := _OPTION.fullmatch(leaf):
            marked[match[1]][match[2]] = name
    series: dict[str, tuple[str, ...]] = {}
    for prefix, names in sorted(marked.items(), key=lambda item: item[0] not in _SURELY_OPTIONS):
        for marks in (list(LETTERS.lower()), list(map(str, range(100))), list(map(str, range(1, 100)))):
            length = next(index for index, mark in enumerate([*marks, None]) if mark not in names)
            if length > 1:
                series.setdefault(prefix, tuple(names[mark] for mark in marks[:length]))
    return series


def _are_options(survey: Survey, prefix: str, names: tuple[str, ...], answers: tuple[str, ...]) -> bool:
    """`a` and `b` may be operands, and `answer_1` and `answer_2` solutions. The references tell."""
    is_capitals = not prefix and all(name.isupper() for name in names)
    if prefix in _SURELY_OPTIONS or is_capitals and len(names) > 2:
        return True
    are_worded = any(re.search(r"[^\W\d]", str(survey.examples[name])) for name in names)
    if not answers:
        return not prefix and len(names) > 3 and are_worded
    labels_the_row = fold(answers[0]) in map(fold, RIGHT_CHOICE)
    balance = 0
    for row in survey.rows():
        texts = [str(value).strip() for name in names if is_filled(value := cell(row, name))]
        if texts and is_filled(answer := cell(row, first_filled(row, answers))):
            is_letter = str(answer).strip("(). ").upper() in list(LETTERS[: len(names)])
            is_index = whole_number(answer) in range(len(names) + 1)
            if prefix:
                fits = is_letter or is_index and labels_the_row
            else:
                is_text = are_worded and (is_capitals or len(names) > 3) and str(answer).strip() in texts
                fits = is_letter or is_text or is_index and are_worded and len(names) > 3
            balance += 1 if fits else -1
    return balance > 0
