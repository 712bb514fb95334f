"""Plain numbers, as people write them: with separators, units, percent signs and words such as "million"."""

import re
from dataclasses import dataclass
from fractions import Fraction

_DECIMAL = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_QUANTITY = re.compile(
    rf"""
    (?P<sign>[-+]?)\ ?[$€£¥]?\ ?(?P<late_sign>-?)
    (?: (?:(?P<whole>\d+)(?:\ |\ and\ |又|(?=\\)))?
        (?:(?P<top>\d+)\ ?/\ ?(?P<bottom>\d+) | \\frac\{{(?P<latex_top>-?\d+)\}}\{{(?P<latex_bottom>\d+)\}})
      | (?P<decimal>{_DECIMAL})(?:(?:[eE]|\ ?(?:\\times|\\cdot|[x*])\ ?10\^\{{?)(?P<exponent>[-+]?\d{{1,3}})\}}?)?
    )
    \ ?(?P<scale>(?:%|per\ ?cent|thousand|million|billion|trillion)(?![a-z])|[百千]?万|亿|千(?![米克瓦焦卡]))?
    (?P<unit>.*)
    """,
    re.VERBOSE,
)
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12, "千": 3, "万": 4, "百万": 6, "千万": 7, "亿": 8}
_UNIT = re.compile(r"(?:[ /]?(?:[^\W\d_]|[°$€£¥'.-])+(?:\^\{?[23]\}?)?){1,4}")
# Words that change a number's value, or withdraw it.
_NOT_A_UNIT = re.compile(
    r"\b(?:or|and|not|maybe|pi|sqrt|squared|cubed|factorial|times (?:a|the)|plus|minus|hundred|dozen|half|halves"
    r"|(?:thi|four|fif|six|seven|eigh|nin|ten)(?:rd|th)s|is|isn't|more than|less than)\b|[或不半π]|以上|以下"
)
_MEASURES = {
    name: names[0]
    for names in map(
        str.split,
        [
            "mm millimeter millimetre 毫米",
            "cm centimeter centimetre 厘米",
            "m meter metre 米",
            "km kilometer kilometre 千米 公里",
            "in inch inche",
            "ft foot feet",
            "yd yard",
            "mi mile",
            "mg milligram",
            "g gram 克",
            "kg kilogram 千克 公斤",
            "lb pound",
            "oz ounce",
            "ml milliliter millilitre 毫升",
            "l liter litre 升",
            "s sec second 秒",
            "min minute 分钟",
            "h hr hour 小时",
            "day 天",
            "week",
            "month",
            "year",
            "dollar",
            "cent",
            "°c",
            "°f",
        ],
    )
    for name in names
}


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    places: int = 0
    """Digits after the decimal point."""
    scale: str = ""
    """"%", or a word such as "million"."""
    measure: str | None = None
    """The unit, if it is a well-known one."""

    def readings(self, question: str) -> set[Fraction]:
        """35% may answer "what percent" or "what share". 3 million is 3 only if the question counts in millions."""
        if self.scale == "%":
            return {self.value, self.value / 100}
        scaled = self.value * 10 ** _SCALES.get(self.scale, 0)
        asked_in = (
            re.search(rf"(?:in|many) {self.scale}|(?:多少|几|[)）_]) ?{self.scale}", question) if self.scale else None
        )
        return {scaled, self.value} if asked_in else {scaled}


def read_quantity(text: str) -> Quantity | None:
    """`None` unless all of `text` is one number and its unit."""
    if len(text) > 400 or not (match := _QUANTITY.fullmatch(text)):
        return None
    unit = match["unit"].lower()
    name = unit.strip(" .")
    measure = _MEASURES.get(name) or _MEASURES.get(name.removesuffix("s"))
    if unit:
        # 2x and 3ab are products; 2 m, 2cm and 2个 are quantities.
        spaced = text[match.start("unit") - 1] == " " or not unit[0].isascii()
        word = len(name) > 1 or not name.isascii()
        known = measure and (spaced or word) or re.fullmatch(r"st|nd|rd|th|[ckm]m\^\{?[23]\}?|km/h|m/s|mph", name)
        if not _UNIT.fullmatch(unit) or _NOT_A_UNIT.search(unit) or not (known or spaced and word):
            return None
    places = 0
    if decimal := match["decimal"]:
        exponent = int(match["exponent"] or 0)
        value = Fraction(decimal.replace(",", "")) * Fraction(10) ** exponent
        places = len(decimal.partition(".")[2]) - exponent
    elif bottom := int(match["bottom"] or match["latex_bottom"]):
        value = int(match["whole"] or 0) + Fraction(int(match["top"] or match["latex_top"]), bottom)
    else:
        return None
    negative = (match["sign"] == "-") != (match["late_sign"] == "-")
    scale = "%" if (match["scale"] or "").startswith("per") else match["scale"] or ""
    return Quantity(-value if negative else value, places, scale, measure)


def same_quantity(given: Quantity, reference: Quantity, question: str = "") -> bool:
    if given.measure and reference.measure and given.measure != reference.measure:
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
