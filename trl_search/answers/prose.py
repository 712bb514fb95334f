"""Pick the value out of a sentence such as "So each of the 3 friends pays $12"."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

from trl_search.answers.equations import is_arithmetic, sides
from trl_search.answers.notation import split_outside_brackets
from trl_search.answers.quantity import SCALE, read_quantity
from trl_search.answers.units import CHANGES_VALUE, Unit, read_unit
from trl_search.answers.words import is_prose, word_spans

_NEAR = 40
"""How many characters on each side of a value can change what it means."""
_STEP_LABEL = re.compile(r"^[-*•]\s|\b(?:step|equation|case) \(?\d+\)?(?=[:,]|$)|第 ?\d+ ?步", re.IGNORECASE)
_REASON = re.compile(r"\b(?:because|since|which|as|not)\b|因为|不是")
_SCALE = re.compile(rf"\s?(?:{SCALE})")
_WORD_END = re.compile(r"(?<=[a-zA-Z])(?![a-zA-Z^/])|(?<=[\u4e00-\u9fff)}])|(?<=\^\d)|$")
_JOINED = re.compile(r"\s?(?:,?\s?(?:and|和)|[,;])\s?")
_STATES = re.compile(r"(?:\b(?:is|are|get)|[是为]):?\s?$")
_OR = r"(?:\b(?:or|oder|ou|oppure|или|atau|veya)\b|或者?是?|หรือ|または|또는|أو|या)"
_DOUBT_BEFORE = re.compile(
    r"(?:(?:\b(?:not|never|than|between|either|maybe|perhaps|twice|double|triple|negative|minus|plus|except|excluding"
    r"|(?:is|are|be) (?:over|under|above|below)|^(?:over|under|above|below)|exceeds?|modulo"
    r"|(?:divisible|divided|multiplied) by|(?:half|third|quarter|root|square|cube|multiple|factor|divisor|power"
    r"|reciprocal|inverse|opposite|logarithm|factorial)s? of|nicht|pas|não|no es|не|больше|меньше|более|менее)|n't)"
    rf"(?:\s(?:be|equal|to|is|exactly|it|it's))*|{_OR}|不是|不等于|不为|大于|小于|超过|负|ไม่(?:ใช่)?|ليس)\s?$",
    re.IGNORECASE,
)
_DOUBT_AFTER = re.compile(
    rf"\s?(?:[a-zA-Z]+\s|[\u4e00-\u9fff])?,?\s?\(?(?:{_OR}|is (?:not|wrong|incorrect)|isn't|不对|では(?:ない|ありま)"
    r"|[이가] 아[니닙]|नहीं)|\s?\?"
    rf"|\s?\(?(?:and a (?:half|third|quarter)|to the (?:power|\w+th)|(?!and|is|not|if|than)(?:{CHANGES_VALUE}))",
    re.IGNORECASE,
)
_OPERATOR = re.compile(r"\s[-+*/]\s\w|[+*^]\w")
_BOUND = re.compile(
    r"\b(?:at (?:least|most)|(?<!adds )(?<!add )(?<!sum )(?<!sums )up to)\s$|至[少多]\s?$", re.IGNORECASE
)
_ASKS_FOR_A_BOUND = re.compile(r"least|most|m(?:in|ax)imum|fewest|smallest|largest|greatest|must|need|[至最][少多]")


@dataclass(frozen=True)
class Expression:
    """All that stands between two words. Nothing in it is dropped but the sentence's punctuation."""

    text: str
    unit: str
    start: int
    end: int
    computed: bool
    """It is the result of a calculation, which `text` leaves out."""
    doubted: bool
    """It is denied, changed by a word, given as a bound, or offered as one of several."""

    @property
    def value(self) -> str:
        return sides(self.text)[-1]


def expressions(sentence: str) -> list[Expression]:
    """The mathematics in a normalized sentence."""
    found: list[Expression] = []
    for (_, start), (end, _) in pairwise([(0, 0), *word_spans(sentence), (len(sentence), 0)]):
        start = max(start, found[-1].end if found else 0)
        for part in split_outside_brackets(sentence[start:end], r"(?<=[,:;])(?=\s)|(?<=^:)"):
            if expression := _expression(sentence, start, part):
                found.append(expression)
            start += len(part)
    return found


def _expression(sentence: str, start: int, part: str) -> Expression | None:
    text = _trim(part)
    if not re.search(r"\d|\\[a-z]|.[-+=^].", text):
        return None
    start += part.index(text)
    end = start + len(text)
    if scale := _SCALE.match(sentence, end):
        text, end = text + scale[0], scale.end()
    before, after = sentence[max(0, start - _NEAR) : start], sentence[end : end + _NEAR]
    unit = _unit_at(after)
    *working, last = sides(text)
    if computed := bool(working) and is_arithmetic(working[-1]) and r"\approx" not in text:
        text, before = last, before.removesuffix(", or ")  # "Half as long, or 6 / 2 = 3 feet" offers no choice.
    # In "the width + 5" and "5 + the width", the other operand is a word.
    operand = (
        not computed and before.strip() and re.match(r"[-+*/]\s|[+*/]", text) or _OPERATOR.match(after, len(unit))
    )
    doubted = bool(operand or _DOUBT_BEFORE.search(before) or _DOUBT_AFTER.match(after))
    return Expression(text.removeprefix(r"\approx").strip(), unit, start, end + len(unit), computed, doubted)


def _trim(text: str) -> str:
    """Drop the punctuation of the sentence around an expression, and half of a parenthesis."""
    text = re.sub(r"^(?:->|[\s,;:\"'_)\]—→]|\.(?!\d)|\*(?!\s))+", "", text)
    text = re.sub(r"^!?[\s,;:.\"'_(\[—*/+?-]*", "", text[::-1])[::-1]
    unclosed = sum(map(text.count, "([")) - sum(map(text.count, ")]"))
    if unclosed > 0:
        return text[1:] if text[0] in "([" else text.rpartition("(")[0].strip()
    return text.removesuffix(")") if unclosed else text


@lru_cache(maxsize=4096)
def _unit_at(text: str) -> str:
    """The longest start of `text` that names a measure and nothing else; or else a plural, with its adjectives."""
    starts = [text[: end.start()] for end in _WORD_END.finditer(text) if end.start()][:6]
    units = [(start, unit) for start in starts if (unit := read_unit(start)) and unit != Unit()]
    measures = [start for start, unit in units if not unit.nouns and not re.search(r"\b(?:in|a|of|per)$", start)]
    plurals = [start for start, _ in units if re.fullmatch(r"(?:\s[a-z]{3,}(?<!the)(?<!for)){1,2}s", start)]
    return measures[-1] if measures else plurals[0] if plurals else ""


def _number(text: str) -> tuple[Fraction, str] | None:
    quantity = read_quantity(text)
    return (quantity.value, quantity.scale) if quantity else None


def stated_value(sentence: str, question: str, marked: bool) -> str | None:
    """The value that a sentence puts forward, or the list of them, if it is sure of it.

    Among several, the result of a calculation wins, and numbers that only repeat the question's give way. If that
    leaves more than one, a marked answer is all of them, and a concluding sentence is taken to end in its answer.
    """
    sentence = _STEP_LABEL.sub("", sentence)
    found = expressions(sentence)
    if marked and len(found) > 1 and (reason := _REASON.search(sentence, found[0].end)):
        found = [value for value in found if value.start < reason.start()]
    if not found or marked and re.search(r"\b(?:if|unless|otherwise|except)\b", sentence[found[0].end :]):
        return None
    if _BOUND.search(sentence, 0, found[-1].start) and not _ASKS_FOR_A_BOUND.search(question):
        return None
    found = _join_lists(found, sentence, marked)
    found = found[max((place for place, value in enumerate(found) if value.computed), default=0) :]
    if len(found) > 1 and "=" not in found[-1].text:
        given = set(map(_number, re.findall(r"\d+(?:[.,]\d+)*%?", question))) - {None}
        found = [value for value in found if value.doubted or _number(value.value) not in given] or found
    if not marked or len({_number(value.value) or value.text for value in found}) == 1:
        found = found[-1:]
    return None if any(value.doubted for value in found) else ", ".join(value.text + value.unit for value in found)


def _join_lists(found: list[Expression], sentence: str, marked: bool) -> list[Expression]:
    """Make one expression of "4 and 6", and of "x = 4 or x = 6"."""
    joined = found[:1]
    for value in found[1:]:
        last = joined[-1]
        before, gap = sentence[max(0, last.start - _NEAR) : last.start], sentence[last.end : value.start]
        # The comma of "After 3 days, 15 are left" ends a clause, and "3 + 4 = 7 and 7 * 2 = 14" is working.
        new_clause = gap.strip() == "," and is_prose(sentence[value.end :][:_NEAR]) and not _STATES.search(before)
        working = value.computed and not marked
        if re.fullmatch(rf",?\s?{_OR}\s?", gap):
            text, doubted = f"{last.text}{last.unit} or {value.text}", bool(_DOUBT_BEFORE.search(before))
        elif _JOINED.fullmatch(gap) and not new_clause and not working:
            text, doubted = f"{last.text}{last.unit}, {value.text}", last.doubted or value.doubted
        else:
            joined.append(value)
            continue
        joined[-1] = replace(value, text=text, start=last.start, doubted=doubted)
    return joined
