"""Plain numbers, as people write them: with separators, units, percent signs and words such as "million"."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import permutations

from trl_search.answers.units import Unit, read_unit, same_unit

SCALE = r"(?:per\s?cent|dozens?|hundred|thousand|million|billion|trillion)(?![a-z])|[百千]?万|亿|千(?![米克瓦焦卡])"
_DECIMAL = r"(?:[1-9]\d{0,2}(?:(?:,\d{3})+|(?:\ \d{3})+)(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_QUANTITY = re.compile(
    rf"""
    (?P<sign>[-+]?)\s?(?P<currency>[€£¥₹]|USD|EUR|GBP|Rs\.?|)\s?(?P<late_sign>-?)
    (?: (?:(?P<whole>\d+)(?:\s|\sand\s|又|(?=\\)))?
        (?:(?P<top>\d+)\s?/\s?(?P<bottom>\d+) | \\frac\{{(?P<latex_top>(?(whole)|-?)\d+)\}}\{{(?P<latex_bottom>\d+)\}})
      | (?P<decimal>{_DECIMAL})
        (?:(?:[eE]|\s?(?:\\times|\\cdot|[x*])\s?10\^(?P<brace>\{{)?)(?P<exponent>[-+]?\d{{1,3}})(?(brace)\}}))?
    )
    (?:\s?(?P<scale>%|{SCALE}))?
    (?P<unit>.*)
    """,
    re.VERBOSE,
)
_FACTORS = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_FACTORS |= {"千": 10**3, "万": 10**4, "百万": 10**6, "千万": 10**7, "亿": 10**8}


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    places: int = 0
    """Digits after the decimal point."""
    scale: str = ""
    """"%", or a word such as "million"."""
    unit: Unit = Unit()

    def readings(self, question: str) -> set[Fraction]:
        """35% may answer "what percent" or "what share". 3 million is 3 only if the question counts in millions."""
        if self.scale == "%":
            return {self.value, self.value / 100}
        scaled = self.value * _FACTORS.get(self.scale, 1)
        asked_in = (
            re.search(rf"(?:in|many) {self.scale}|(?:多少|几|[)）_]) ?{self.scale}", question) if self.scale else None
        )
        return {scaled, self.value} if asked_in else {scaled}


@lru_cache(maxsize=4096)
def read_quantity(text: str) -> Quantity | None:
    """`None` unless all of `text` is one number and its unit."""
    if len(text) > 400 or not (match := _QUANTITY.fullmatch(text)):
        return None
    after = match["currency"] + match["unit"]
    if (unit := read_unit(after, after_number=not match["latex_top"]) if after else Unit()) is None:
        return None
    places = 0
    if decimal := match["decimal"]:
        exponent = int(match["exponent"] or 0)
        value = Fraction(re.sub("[, ]", "", decimal)) * Fraction(10) ** exponent
        places = len(decimal.partition(".")[2]) - exponent
    elif bottom := int(match["bottom"] or match["latex_bottom"]):
        value = int(match["whole"] or 0) + Fraction(int(match["top"] or match["latex_top"]), bottom)
    else:
        return None
    negative = (match["sign"] == "-") != (match["late_sign"] == "-")
    scale = re.sub(r"per\s?cent", "%", match["scale"] or "").removesuffix("s")
    return Quantity(-value if negative else value, places, scale, unit)


def same_quantity(given: Quantity, reference: Quantity, question: str = "") -> bool:
    if not same_unit(given.unit, reference.unit):
        return False
    if any(one.scale == "%" != other.scale and other.unit.measures for one, other in permutations((given, reference))):
        return False
    if given.scale == reference.scale:
        pairs = [(given.value, reference.value)]
    else:
        pairs = [(a, b) for a in given.readings(question) for b in reference.readings(question)]
    return any(a == b or _rounds_to(a, b, reference.places) or _rounds_to(b, a, given.places) for a, b in pairs)


def _rounds_to(exact: Fraction, rounded: Fraction, places: int) -> bool:
    """0.333333 stands for 1/3, but 0.33 does not, and 0.000001 stands only for itself."""
    if places < 6 or abs(rounded) * 10**places < 10**4:
        return False
    float_noise = abs(rounded) / 10**14
    return abs(exact - rounded) <= max(Fraction(1, 2 * 10**places), float_noise)
