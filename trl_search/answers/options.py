"""The letters of a multiple-choice problem, in its question and in an answer."""

import re
from functools import lru_cache
from string import ascii_uppercase as LETTERS

from trl_search.answers.notation import normalize

_LABEL = re.compile(r"(?:(?<![\w\\])(?P<opening>[(\[])\s?|(?<![^\s,;:?]))(?P<letter>[A-Ja-j])\s?(?P<closing>[.:)\]])")
_LABELLED = re.compile(
    r"(?:(?i:option|choice)\s|选项?)?(?:\(\s?([A-J])\s?\)[.:]?|([A-J])(?:\)|[.:](?=[\s\d])))\s?(.+)"
)
_SEVERAL = re.compile(
    r"(?:(?i:options|choices|both)\s|\\\{)?\(?[A-J]\)?(?:(?:[,;&和]|\s|and\s)*\(?[A-J]\)?)+(?:\\\})?"
)
_LONE_B = re.compile("[BbＢｂ](?![a-zA-Z])(?<![a-zA-Z].)")
_SEARCHED = 6000
"""Options end a question, so only this many of its last characters are read."""


@lru_cache(maxsize=1024)
def options_in(question: str) -> tuple[str, ...]:
    r"""The options that a question lists, from A on and without their typesetting. Empty if it lists none.

    They may be labelled `A.`, `A)`, `A:`, `(A)` or `\textbf{(A)}`, on one line or on several.
    """
    if not _LONE_B.search(question[-_SEARCHED:]):  # Most questions, and much quicker than what follows.
        return ()
    text = "\n".join(normalize(line.replace("、", ". ")) for line in question[-_SEARCHED:].splitlines())
    runs: dict[tuple[object, ...], list[re.Match[str]]] = {}
    listed: list[re.Match[str]] = []
    for label in _LABEL.finditer(text):
        style = label["opening"], label["closing"], label["letter"].isupper()
        place = LETTERS.index(label["letter"].upper())
        run = runs.get(style, [])
        if place == len(run) or place == 0 and (_starts_line(label) or not _starts_line(run[0])):
            runs[style] = run = [*run[:place], label]
            listed = run if _is_a_list(run) else listed
    ends = [label.start() for label in listed[1:]] + [len(text)]
    options = [text[label.end() : end].strip().partition("\n")[0] for label, end in zip(listed, ends, strict=False)]
    return tuple(normalize(re.sub(r"\sor$", "", option.strip())) for option in options)


def _starts_line(label: re.Match[str]) -> bool:
    return label.string[max(0, label.start() - 1) : label.start()] in ("", "\n")


def _is_a_list(labels: list[re.Match[str]]) -> bool:
    """A sentence may end in "point A." and the next in "point B.", and "(a)" and "(b)" may be parts of a question."""
    first = labels[0]
    if first["letter"].islower():
        return len(labels) >= 4
    if first["closing"] in ")]" or all(map(_starts_line, labels)):
        return len(labels) >= 2
    before = first.string[: first.start()]
    return len(labels) >= (4 if re.search(r"[a-z]\s$", before[-2:]) else 3)


def split_label(text: str) -> tuple[str | None, str]:
    """The letter and the value of a normalized answer such as "(B) 42". Without a label, `None` and all of it."""
    match = _LABELLED.fullmatch(text)
    if not match or re.match(r"[+*/^=,]|\\(?:cdot|times)|or\b|and\b", match[3]) or re.search(r"\([A-J]\)", match[3]):
        return None, text
    return match[1] or match[2], match[3].strip()


def several_letters(text: str) -> str | None:
    """Gives "AC" for a normalized "AC", "A, C" or "(A) and (C)"."""
    return "".join(re.findall("[A-J]", re.sub(r"^[A-Z][a-z]+", "", text))) if _SEVERAL.fullmatch(text) else None
