"""Find false arithmetic, such as `52 + 18 = 60`. An equation counts only if no fair reading makes it true."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from trl_search.answers.calculation import Calculation, calculations, readings
from trl_search.answers.notation import CODE, normalize
from trl_search.answers.units import CHANGES_VALUE, read_unit

MAX_CLAUSE_LENGTH = 600
CONVERSIONS = (7, 12, 16, 24, 60, 100, 1000, 3600)
"""What a result may be multiplied or divided by when it names a measure, as in `2 + 3 = 300 minutes`."""

# A line that begins with "=" goes on with the one before it.
_CLAUSE_END = re.compile(r"[.?](?<!\.\.)(?=\s)|[。；]|\n(?![ &\t]{0,20}=)|\Z")
_EQUALS = re.compile(r"[=＝](?<![<>!=:+*/-].)(?![=>])|equal(?:s|(?<=is equal) to)\b")
_NOT_ASSERTED = re.compile(r"\?|\b(?:whether|suppose|assum\w+|estimat\w+|thousands?|[mb]illions?)\b", re.IGNORECASE)
_ROUNDS = re.compile(r"\b(?:about|around|roughly|nearly|approximate\w*|round\w*|nearest)\b|约", re.IGNORECASE)
_WITHDRAWN = re.compile(
    r"\b(?:false|untrue|wrong|incorrect|impossible|absurd|invalid|contradict\w*|fails?"
    r"|(?:not|\w+n't) (?:true|correct|right|possible|valid|hold|work))\b|矛盾|不成立|错误",
    re.IGNORECASE,
)
_OTHER_ARITHMETIC = re.compile(
    r"\b(?:mod|modul(?:o|us|ar)|binary|ternary|octal|hex|hexadecimal|base[- $]{1,2}(?:\d|two|eight|[b-z]\b)|boolean"
    r"|xor|(?:new|defined?) (?:\w+ ){0,2}operat\w+|operat\w+ (?:\S+ ){0,3}defined|finite field)"
    r"(?![a-z])|\\[pb]mod|\\mathbb\{?[ZF]\}?[_/]|进制|新运算",
    re.IGNORECASE,
)
# What stands beside a calculation may make it a part of a larger one, as in `x + 3 + 4 = 10` and `half of 8 + 2 = 6`.
_GOES_ON_BEFORE = re.compile(
    r"(?:[-+*/÷^_|}\])!%#°√\d]|\\(?!implies|Rightarrow|rightarrow|to\b|therefore)[a-zA-Z]+|(?<![\w'])[a-zA-Z]|\.\."
    r"|\b(?:of|times|plus|minus|by|than|twice|thrice|half|double|triple|negative|sqrt|root|log|ln|sin|cos|tan"
    r"|(?:to|from) the|[Dd]ays?|[Ww]eeks?|[Ss]teps?)) ?\Z|[a-zA-Z]\Z|\d[.,:]\Z|[\^_]\{\Z| \. \Z"
)
_GOES_ON_AFTER = re.compile(
    r"\s?(?:[-+*/÷^_|!°√\d\[{(]|\\(?!\\|implies|Rightarrow|end)|\.\.|[a-zA-Z](?![a-zA-Z])|to the power|of \d)|[a-zA-Z]"
)
_CHANGES_VALUE = re.compile(rf"{CHANGES_VALUE}|\b(?:[ap]m|o'clock|times|pi|sqrt|log|ln|sin|cos|tan)\b", re.IGNORECASE)


class Result(NamedTuple):
    value: Fraction | None
    """`None` unless it is one number."""
    formula: str | None
    """What gave it, if that is plain arithmetic and the result is the last thing in its sentence."""
    end: int
    """Of its sentence."""


def has_usual_arithmetic(text: str) -> bool:
    """Whether `+` and `=` mean in it what they usually do, and not what they do modulo 7 or in base 8."""
    return not _OTHER_ARITHMETIC.search(text)


def false_equations(text: str) -> Iterator[int]:
    """The place in `text` of each sentence's first equals sign, if the sentence states false arithmetic."""
    name, value, last_end = "", "", 0
    for start, sign, end in _equations(text):
        clause = text[start:end]
        # `total = 52 + 18`, and then `total = 60`, is one equation.
        if name == text[start:sign].strip() and start - last_end < 3 and _is_name(name, value):
            clause = f"{value.rstrip()} {text[sign:end]}"
        if _is_false(clause) and not _WITHDRAWN.search(text, start, end + 40):
            yield sign
        name, value, last_end = text[start:sign].strip(), text[sign + 1 : end], end


def has_false_equation(text: str) -> bool:
    """Even one that it calls a mistake."""
    return any(_is_false(text[start:end]) for start, _, end in _equations(text))


def results(text: str) -> list[Result]:
    """What follows each equals sign."""
    return [Result(*result, end) for start, _, end in _equations(text) for result in _results(text[start:end])]


@lru_cache(maxsize=4096)
def _results(clause: str) -> list[tuple[Fraction | None, str | None]]:
    found: list[tuple[Fraction | None, str | None]] = []
    sides = _sides(clause)
    for left, right in pairwise(sides):
        value, first = None, right[0] if right else None
        if first and len(first.numbers) == 1 and not first.before.strip() and not _GOES_ON_AFTER.match(first.after):
            value = min(readings(first.formula), default=None)
        is_plain = left and len(left[-1].numbers) > 1 and not left[-1].after.strip() and "^" not in left[-1].tokens
        is_whole = is_plain and right is sides[-1] and len(right) == 1 and not _is_a_part(left[-1])
        found.append((value, left[-1].formula if is_whole else None))
    return found


def _is_a_part(left: Calculation) -> bool:
    return bool(_GOES_ON_BEFORE.search(left.before[-20:])) or left.tokens.count(")") > left.tokens.count("(")


def _is_name(name: str, value: str) -> bool:
    """Whether `name = value` is only the first half of a calculation."""
    return bool(name) and "=" not in value and not re.search(r"[\d+*/]", name)


@lru_cache(maxsize=1)
def _equations(text: str) -> list[tuple[int, int, int]]:
    """Each sentence outside code that has an equals sign: its start, the first sign, and its end."""
    if not _EQUALS.search(text):
        return []
    text = CODE.sub(lambda code: "\n" * len(code[0]), text)
    spans = pairwise([0, *(end.end() for end in _CLAUSE_END.finditer(text))])
    signs = (
        (start, _EQUALS.search(text, start, end), end) for start, end in spans if end - start <= MAX_CLAUSE_LENGTH
    )
    return [(start, sign.start(), end) for start, sign, end in signs if sign]


@lru_cache(maxsize=4096)
def _is_false(clause: str) -> bool:
    pairs = ((left[-1], right[0]) for left, right in pairwise(_sides(clause)) if left and right)
    false = [right for left, right in pairs if _differ(left, right)]
    # A sentence that rounds may do so to tens or hundreds, but not to decimals that are wrong.
    if not false or _NOT_ASSERTED.search(clause):
        return False
    return not _ROUNDS.search(clause) or any(re.search(r"\.\d*[1-9]", right.formula) for right in false)


@lru_cache(maxsize=256)
def _sides(clause: str) -> list[list[Calculation]]:
    text = re.sub(r"^\s*[-*•] ", "", clause)
    text = normalize(re.sub(r"\((?<=\d.)(?=-?\d)", "*(", text))  # In working, `0.4(80)` is no repeating decimal.
    return list(map(calculations, _EQUALS.split(text)))


def _differ(left: Calculation, right: Calculation) -> bool:
    """Whether the calculations on the two sides of an equals sign are whole, and cannot be equal."""
    if len(left.numbers) < 2 or left.after.strip() or right.before.strip() or not left.is_complete:
        return False
    values, results = readings(left.formula), readings(right.formula)
    if not values or not results or values & results:
        return False
    if _is_a_part(left) or _GOES_ON_AFTER.match(right.after) or _is_a_share(left, right):
        return False
    units = left.units + right.units
    if any(map(_CHANGES_VALUE.search, units)) or _mixes_units(units):
        return False
    if left.tokens[0] == "-":  # It may be a dash.
        values |= readings(left.formula[2:])
    for end, token in enumerate(right.tokens):  # In `3 + 4 = 7 * 2 = 14`, the working runs on from the result.
        if token in right.numbers and "/" not in right.tokens[end + 1 : end + 2] + right.tokens[max(0, end - 1) : end]:
            results |= readings(token)
        results |= readings(" ".join(right.tokens[: end + 1])) if token not in "-+*/÷^(" else set()
    factors = CONVERSIONS if _measures(units[-1]) else (100,) if "%" in right.formula else ()
    values |= {scaled for value in values for factor in factors for scaled in (value * factor, value / factor)}
    return not any(_rounds_to(value, result, left, right) for value in values for result in results)


def _is_a_share(left: Calculation, right: Calculation) -> bool:
    """`3/4 = 6 cups` says what three quarters of something are."""
    share = re.fullmatch(r"[( ]*(\d+)[ )]*/[ (]*(\d+)[ )]*", left.formula)
    return bool(share and int(share[1]) < int(share[2]) and min(readings(right.formula)) > 1)


def _mixes_units(units: list[str]) -> bool:
    """As `1 hour + 30 minutes = 90` does, and `2 pens + 3 books = 13`, in which the words stand for prices."""
    *given, result = units
    if len(set().union(*map(_measures, units))) > 1:
        return True
    return len(set(filter(None, given))) > 1 and (not result or bool(_measures(result)))


def _measures(unit: str) -> set[str]:
    read = read_unit(unit) if unit else None
    return {symbol for symbol, _ in read.measures} if read else set()


def _rounds_to(value: Fraction, result: Fraction, left: Calculation, right: Calculation) -> bool:
    """Up or down, in the result's last digit, which covers a division with a remainder too."""
    if value == result:
        return True
    if "/" in right.formula and "." not in left.formula + right.formula:
        return False  # A fraction is exact.
    places = max(len(number.rstrip(" %").partition(".")[2]) for number in right.numbers)
    slack = Fraction(1, 10**places)
    # A factor such as 0.33 or 3.14 was itself rounded.
    if re.search(r"[*/÷^]", left.formula):
        for factor in re.findall(r"\d*\.\d*[1-9]\d*(?<=\d\d)|\d+\.\d(?= ?%)", left.formula):
            slack += abs(value) / Fraction(factor) / 10 ** len(factor.partition(".")[2])
    return abs(value - result) < slack
