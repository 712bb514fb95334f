"""Pick the value out of a sentence such as "So each of the 3 friends pays $12"."""

import re
from dataclasses import dataclass

from trl_search.answers.quantity import Quantity, read_quantity

_FUNCTIONS = r"(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|mod|gcd|lcm|max|min|det"
_NOT_WORDS = re.compile(rf"\\(?:begin|end)\{{\w+\}}|\\[a-zA-Z]+|\b(?:{_FUNCTIONS})\b")
_WORD = re.compile(
    r"[a-zA-Z]{4,}|(?<![\w^{}+*/=-])[a-zA-Z]{2,3}(?![\w^{}+*/=(-])(?! [-+*/=^\\])|[\u4e00-\u9fff]",
)
# A run of mathematics: it never takes in a word, and takes in a lone letter only if it is not "a" or "I".
_ATOM = (
    r"(?:\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|\\.|\d+(?:[.,:]\d+)*(?:e-?\d+)?|\.\d+|[-+*/^=<>_(){}\[\]|&%°]|(?<=[\d)])!(?=.)"
    rf"|(?:{_FUNCTIONS})(?![a-zA-Z])|(?<![a-zA-Z'])(?![aAI] [a-zA-Z\d])[a-zA-Z](?![a-zA-Z']))"
)
_RUN = re.compile(rf"(?<![a-zA-Z]){_ATOM}(?:,? ?{_ATOM})*")
_STEP_LABEL = re.compile(r"\b(?:step|equation|case) \(?\d+\)?(?=[:,]|$)|第 ?\d+ ?步", re.IGNORECASE)
_SCALE = re.compile(r" ?(?:per ?cent|thousand|million|billion|trillion|[百千]?万|亿)")
_UNIT = re.compile(r" ?(?:[a-zA-Z]+|[\u4e00-\u9fff]{1,2})")
_DOUBT_BEFORE = re.compile(
    r"(?:\bnot|n't|\bnever|\b(?:more|less|greater|fewer|larger|smaller) than|\bbetween|\beither|\bor|\bmaybe|\bperhaps"
    r"|\bhalf of|\btwice|\broot of|\bnegative|\bminus|不是|不等于|不为|或者?是?|大于|小于|超过|负)"
    r"(?: (?:be|equal|to|is|exactly|it|it's))* ?$",
    re.IGNORECASE,
)
_DOUBT_AFTER = re.compile(
    r" ?(?:[a-zA-Z]+ |[\u4e00-\u9fff])?,? ?\(?(?:or\b|或|is (?:not|wrong|incorrect)|isn't|不对)"
    r"| (?:squared|cubed|factorial|hundred|dozen|pi|and a half)\b|\?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Expression:
    text: str
    unit: str
    computed: bool
    """It follows an equals sign."""
    doubted: bool
    """It is denied, changed by a word, given as a bound, or offered as one of several."""


def is_prose(text: str) -> bool:
    return bool(_WORD.search(_NOT_WORDS.sub("0", text)))


def expressions(sentence: str) -> list[Expression]:
    """The mathematics in a normalized sentence. Of a chain of equations, the last side."""
    found = []
    for run in _RUN.finditer(sentence):
        before, after = sentence[max(0, run.start() - 40) : run.start()], sentence[run.end() : run.end() + 40]
        _, equals, text = run[0].replace(r"\approx", "=").rpartition("=")
        text = _trim(text)
        if not re.search(r"\d|\\[a-z]", text):
            continue
        if scale := _SCALE.match(after):
            text, after = text + scale[0], after[scale.end() :]
        unit = _UNIT.match(after)
        doubted = bool(_DOUBT_BEFORE.search(before) or _DOUBT_AFTER.match(after))
        found.append(Expression(text, unit[0] if unit else "", bool(equals), doubted))
    return found


def _trim(text: str) -> str:
    """Drop the punctuation of the sentence around an expression: bullets, dashes and half of a parenthesis."""
    text = text.strip().removeprefix("- ").rstrip("-*/_([ ").lstrip("*/_)] ")
    unclosed = sum(map(text.count, "([")) - sum(map(text.count, ")]"))
    if unclosed > 0:
        return text[1:] if text[0] in "([" else text.rpartition("(")[0].strip()
    return text.removesuffix(")") if unclosed else text


def numbers_in(text: str) -> set[Quantity]:
    return {quantity for number in re.findall(r"\d+(?:[.,]\d+)*%?", text) if (quantity := read_quantity(number))}


def stated_value(sentence: str, question: str, marked: bool) -> str | None:
    """The one value that a sentence puts forward, if there is one.

    Among several, the result of a calculation wins, and numbers that only repeat the question's give way. If that
    leaves more than one, a concluding sentence is taken to end in its answer, and a marked answer is undecided.
    """
    sentence = _STEP_LABEL.sub("", sentence)
    found = expressions(sentence)
    if marked and len(found) > 1 and (reason := re.search(r"\b(?:because|since|which|as|not)\b|因为|不是", sentence)):
        found = expressions(sentence[: reason.start()]) or found
    if found and not found[-1].computed and len(found) > 1:
        given = numbers_in(question)
        new = [value for value in found if value.doubted or read_quantity(value.text) not in given]
        found = new or found
    if not found or any(value.doubted for value in found):
        return None
    last = found[-1]
    if marked and not last.computed and len({value.text for value in found}) > 1:
        return ", ".join(value.text for value in found)
    measured = read_quantity(last.text + last.unit)
    return last.text + last.unit if measured and measured.measure else last.text
