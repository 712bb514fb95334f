"""The options of a multiple-choice problem, always lettered from A."""

from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

from trl_search.errors import BadProblem


@dataclass(frozen=True)
class Choices:
    texts: list[str]
    labels: list[str]
    """What the dataset calls them."""

    def listing(self) -> str:
        if self.texts == list(LETTERS[: len(self.texts)]):  # The options are in a picture.
            return f"Options: {', '.join(self.texts)}"
        return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))

    def letter_of(self, answer: Any) -> str | None:
        """The letter for a label, an index from 0, or an option's text."""
        text = str(answer).strip()
        for label in (text, text.strip("(). ").upper()):
            if label in self.labels:
                return LETTERS[self.labels.index(label)]
        if type(answer) is int and 0 <= answer < len(self.texts):
            return LETTERS[answer]
        if self.texts.count(text) == 1:
            return LETTERS[self.texts.index(text)]
        return None


def read_choices(cell: Any) -> Choices:
    """From a list, `{"text": [...], "label": [...]}`, a list of such pairs, or a mapping from label to text."""
    if cell is None or cell == "":
        return Choices([], [])
    if isinstance(cell, list | tuple) and all(
        isinstance(item, dict) and {"text", "label"} <= set(item) for item in cell
    ):
        cell = {key: [item[key] for item in cell] for key in ("text", "label")}
    if isinstance(cell, dict) and {"text", "label"} <= set(cell):
        texts, labels = cell["text"], cell["label"]
    elif isinstance(cell, dict):
        labels = [label for label, text in cell.items() if text is not None]
        texts = [cell[label] for label in labels]
    elif isinstance(cell, list | tuple):
        texts, labels = cell, LETTERS[: len(cell)]
    else:
        raise BadProblem("its choices are not a list; add them to the problem with `prompt_template`")
    if len(texts) != len(labels) or len(texts) > 10:
        raise BadProblem(f"it has {len(texts)} choices; there may be 10, with a label each")
    return Choices([str(text).strip() for text in texts], [str(label).strip() for label in labels])
