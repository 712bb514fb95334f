"""The options of a multiple-choice problem, always lettered from A."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from string import ascii_uppercase as LETTERS
from typing import Any

from trl_search.errors import BadProblem
from trl_search.messages import Messages, append_text, last_text
from trl_search.problems.conversation import parse_literal
from trl_search.problems.names import is_filled

MAX_CHOICES = 10
# "(A) x", "A) x", "a ) x", "A. x" and "A: x", but not "a.m." or "a:b".
_LETTERED = re.compile(r"(?:[(（]([A-Ja-j])[)）]|([A-Ja-j]) ?[)）、．]|([A-J])\.|([A-Ja-j])[.:]\s)\s*(.+)", re.DOTALL)
_OPTION_WORD = re.compile(r"(?i)^(?:option|choice)[ _]?")
_NUMBER = re.compile(r"[-+]?\d{1,30}(?:\.\d+)?")


@dataclass(frozen=True)
class Choices:
    texts: list[str]
    labels: list[str]
    """What the dataset calls them."""

    def listing(self) -> str:
        if self.texts == list(LETTERS[: len(self.texts)]):  # The options are in a picture.
            return f"Options: {', '.join(self.texts)}"
        return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))

    def listed_after(self, messages: Messages) -> Messages:
        """With the options under the question, unless it already has each one after its letter."""
        if not self.texts or self._are_listed_in(last_text(messages)):
            return messages
        return append_text(messages, f"\n\n{self.listing()}")

    def _are_listed_in(self, question: str) -> bool:
        if self.texts[0] not in question:
            return False
        if self.listing() in question:
            return True
        return len(self.texts) > 1 and all(
            text in question and re.search(rf"(?<!\w){letter} ?[.):]\s*{re.escape(text)}(?!\w)", question)
            for letter, text in zip(LETTERS, self.texts, strict=False)
        )

    def by_label(self, answer: Any) -> str | None:
        text = str(answer).strip()
        for label in (text, _OPTION_WORD.sub("", text).strip("(). ").upper(), text.removesuffix(".0")):
            if label in self.labels:
                return LETTERS[self.labels.index(label)]
        return None

    def by_text(self, answer: Any) -> str | None:
        """The option that says the same, with or without its letter. Of two such options, neither is returned."""
        text = str(answer).strip()
        matches = [letter for letter, option in zip(LETTERS, self.texts, strict=False) if option == text]
        if not matches and (number := _number(text)) is not None:
            matches = [
                letter for letter, option in zip(LETTERS, self.texts, strict=False) if _number(option) == number
            ]
        if not matches and (lettered := _split_letter(text)) and self.by_text(lettered[1]) == lettered[0]:
            return lettered[0]
        return matches[0] if len(matches) == 1 else None

    def by_index(self, index: int) -> str | None:
        return LETTERS[index] if 0 <= index < len(self.texts) else None


def read_choices(cell: Any) -> Choices:
    """From a list, `{"text": [...], "label": [...]}`, a list of such pairs, or a mapping from label to text.

    Text is read too, if it spells one of these or letters its options: "a ) 38 , b ) 27".
    """
    if type(cell) is list and len(cell) <= MAX_CHOICES and set(map(type, cell)) == {str}:  # The usual case, quickly.
        return Choices(_without_letters(list(map(str.strip, cell))), list(LETTERS[: len(cell)]))
    if not is_filled(cell):
        return Choices([], [])
    texts, labels = _texts_and_labels(_from_text(cell) if isinstance(cell, str) else cell)
    if len(texts) != len(labels) or len(texts) > MAX_CHOICES:
        raise BadProblem(f"it has {len(texts)} choices; there may be {MAX_CHOICES}, with a label each")
    if any(isinstance(text, dict) for text in texts):
        raise BadProblem("its choices have fields other than `text` and `label`; make them a list of texts")
    return Choices(_without_letters([str(text).strip() for text in texts]), [str(label).strip() for label in labels])


def whole_number(answer: Any) -> int | None:
    """2 for `2`, `2.0` and `"2"`: tables and data frames change the one into the others."""
    number = _number(str(answer).strip())
    return int(number) if number is not None and number == int(number) else None


@lru_cache(maxsize=4096)
def _number(text: str) -> Decimal | None:
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _texts_and_labels(cell: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    if isinstance(cell, list | tuple):
        if all(isinstance(item, dict) and item.keys() == {"key", "value"} for item in cell):
            return [item["value"] for item in cell], [item["key"] for item in cell]
        if not all(isinstance(item, dict) and "text" in item for item in cell):
            last = max((index for index, text in enumerate(cell) if text is not None), default=-1)
            return cell[: last + 1], LETTERS[: last + 1]
        labels = [item.get("label", letter) for item, letter in zip(cell, LETTERS, strict=False)]
        return [item["text"] for item in cell], labels
    if not isinstance(cell, dict):
        raise BadProblem("its choices are not a list; add them to the problem with `prompt_template`")
    if isinstance(cell.get("text"), list | tuple):
        return cell["text"], cell.get("label") or LETTERS[: len(cell["text"])]
    labels = [label for label, text in cell.items() if text is not None]
    letters = [str(label).upper() for label in labels]
    return [cell[label] for label in labels], letters if letters == list(LETTERS[: len(labels)]) else labels


def _from_text(text: str) -> Any:
    parsed = parse_literal(text)
    # NumPy prints no commas, so Python takes its ['a' 'b'] for a list of one.
    if isinstance(parsed, dict) or isinstance(parsed, list) and len(parsed) != 1:
        return parsed
    texts: list[str] = []
    start = 0
    for letter in LETTERS[: MAX_CHOICES + 1]:
        lead = r"(?:\s*[,;|]\s*|\s+)" if texts else r"\s*"
        mark = re.compile(rf"{lead}(?:\({letter}\)|{letter} ?\)|{letter}[.:、](?:\s|(?<=(?-i:{letter}).)))", re.I)
        if not (found := mark.search(text, start) if texts else mark.match(text)):
            break
        texts[-1:] = [text[start : found.start()], ""] if texts else [""]
        start = found.end()
    if len(texts) < 2:
        raise BadProblem("the cell with its choices is text, not a list; place it with `prompt_template`")
    return [*texts[:-1], text[start:]]


def _split_letter(text: str) -> tuple[str, str] | None:
    if not (match := _LETTERED.fullmatch(text)):
        return None
    *letters, rest = match.groups()
    return "".join(filter(None, letters)).upper(), rest


def _without_letters(texts: list[str]) -> list[str]:
    """Options that come lettered lose their letters. "(a) and (b)" and "(b) only" speak of statements, and stay."""
    bare = []
    for letter, text in zip(LETTERS, texts, strict=False):
        lettered = _split_letter(text)
        if not lettered or lettered[0] != letter or re.match(r"only$|(?:and|or|,) ?\(", lettered[1]):
            return texts
        bare.append(lettered[1])
    return bare
