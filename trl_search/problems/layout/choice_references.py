"""How a column of references names the right option. One reading holds for the whole column."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from trl_search.answers.reference import read_reference, reference_text
from trl_search.errors import BadProblem, InputError
from trl_search.problems.choices import Choices, whole_number

READINGS = ("text", "from_0", "from_1")
CLEAR_SHARE = 0.9
"""A reading that fits fewer of the numbers than this is not trusted against one that says otherwise."""


@dataclass(frozen=True)
class ChoiceReading:
    numbers: str = "from_0"
    """A whole number is an option's text, or its place counted from 0 or from 1."""
    text_first: bool = False
    """Whether "B" among the options O, A, B is the third, and not the second."""

    def letter(self, choices: Choices, answer: Any) -> str:
        if self.text_first and (letter := choices.by_text(answer)):
            return letter
        if (number := whole_number(answer)) is not None:
            letter = choices.by_label(answer) or _by_number(choices, number, self.numbers)
        elif not (letter := choices.by_label(answer) or choices.by_text(answer)):
            final = read_reference(answer)
            letter = choices.by_label(final.text) or choices.by_text(final.text)
            letter = letter or (choices.by_label(final.normal) if final.kind == "choice" else None)
        if letter is None:
            raise BadProblem(f"its reference {reference_text(answer)[:40]!r} is not a choice")
        return letter


def decide_reading(
    rows: Iterable[tuple[Choices, Any]], source: str, usual_index: str, strings_are_text: bool
) -> ChoiceReading:
    """From each row's options and reference. Raises `InputError` if the numbers are as likely values as places.

    `strings_are_text` holds where the source tells "3" from 3, which a table does not.
    """
    counts: Counter[str] = Counter()
    disputed: dict[str, str] = {}
    for choices, answer in rows:
        by_label, by_text = choices.by_label(answer), choices.by_text(answer)
        if by_label or (number := whole_number(answer)) is None:
            counts["only a label"] += bool(by_label and not by_text)
            counts["only text"] += bool(by_text and not by_label)
            continue
        counts["numbers"] += 1
        counts["strings"] += isinstance(answer, str)
        for reading in READINGS:
            letter = _by_number(choices, number, reading)
            counts[reading] += letter is not None
            if letter and by_text and letter != by_text:
                disputed.setdefault(reading, f"{number} among {', '.join(choices.texts)[:80]}")

    index = max((usual_index, *READINGS[1:]), key=counts.__getitem__)
    numbers = "text" if counts["text"] > counts[index] else index
    if counts["text"] == counts[index] and (
        counts["only text"] or index != usual_index or strings_are_text and counts["strings"] == counts["numbers"]
    ):
        numbers = "text"
    elif index in disputed and (counts["text"] == counts[index] or counts[numbers] < CLEAR_SHARE * counts["numbers"]):
        raise InputError(
            f"The references of {source} may be the options' values or their indices, as with {disputed[index]}. "
            "Set `choice_reference` to 'text' for values, or to 'from_0' or 'from_1' for indices."
        )
    return ChoiceReading(numbers, text_first=counts["only text"] > 0 and not counts["only a label"])


def _by_number(choices: Choices, number: int, reading: str) -> str | None:
    return choices.by_text(number) if reading == "text" else choices.by_index(number - (reading == "from_1"))
