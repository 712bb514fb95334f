"""Tell words from letters that are multiplied: "5 men" has a word in it, and "5 - ab" has none."""

import re

from trl_search.answers.notation import TEXT

# Scripts that are not used for variables, with their combining marks.
FOREIGN = r"(?:(?!\d)[\u0400-\u1fff\u3040-\ud7ff])"
_LATIN = "a-zA-ZÀ-ÖØ-öø-ɏ"
_LETTERS = re.compile(
    rf"\\(?:begin|end|operatorname)\{{\w+\}}|\\[a-zA-Z]+|_\{{[\w\s]*\}}|(?P<foreign>{FOREIGN}+|[Ά-ώ]{{3,}})"
    rf"|(?P<latin>[{_LATIN}]+(?:['-][{_LATIN}]{{3,}}|'[a-z]+)*)"
)
_FUNCTION = re.compile(r"(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?[xy]?|log|ln|exp|mod|gcd|lcm|max|min|det|sqrt|inf")
_USUAL_VARIABLES = re.compile(
    r"(?!(?:by|bay|cab|baby|bad|dad|day|add)$)[a-d]*[xyz]*|uvw?|[ij]+k?|alpha|beta|theta|lambda|rho|sigma|phi|omega"
)
_SPELLED = re.compile(r"(?=.*(?:[aeiouyAEIOU]|[^\0-\x7f]))(?:.[^A-Z]+|.{4,})")
_OPERATOR_BEFORE = re.compile(r"[-+*/^=<>]\s?$|[_{]$|\\(?:cdot|times|pm)\s?$")
_OPERATOR_AFTER = re.compile(r"[\^_(]|\s?[+*/]|\s-\s|-[a-z]")


def is_spelled(letters: str) -> bool:
    """Whether letters look like a word wherever they stand: "men" and "of" do, "xy", "mgh" and "nRT" do not."""
    return bool(_SPELLED.fullmatch(letters)) and not _USUAL_VARIABLES.fullmatch(letters)


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where the words of a normalized text are. All the rest is mathematics or punctuation."""
    return [match.span() for match in _LETTERS.finditer(text) if match["foreign"] or _is_word(match)]


def is_prose(text: str) -> bool:
    return bool(word_spans(text))


def _is_word(match: re.Match[str]) -> bool:
    letters, text = match["latin"], match.string
    if not letters or _FUNCTION.fullmatch(letters):
        return False
    before, after = text[max(0, match.start() - 8) : match.start()], text[match.end() : match.end() + 4]
    if letters in ("a", "A", "I"):
        return bool(re.match(r"\s(?:[a-zA-Z]{2}|\d)", after)) and not _OPERATOR_BEFORE.search(before)
    if not is_spelled(letters):
        return False
    if len(letters) > 2:
        return len(letters) > 3 or not after.startswith(("^", "_"))
    # Two letters are the "at" of "5 at noon" or of "v + at" and "1/2 at": their neighbours decide.
    last_factor = not after and re.search(r"[\d})] ?$|\\[a-z]+ $", before)
    operand = _OPERATOR_BEFORE.search(before) or _OPERATOR_AFTER.match(after)
    return before.endswith(TEXT) or not (last_factor or operand)
