"""The unit after a value: a measure such as km/h, or the thing that is counted."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from trl_search.answers.notation import TEXT
from trl_search.answers.words import FOREIGN, is_spelled

# Each measure's symbol, then its other names.
_METRIC = (
    "m meter metre 米, g gram 克, s sec second 秒, L l liter litre 升, N newton 牛, J joule 焦, W watt 瓦, V volt 伏,"
    "A amp ampere, Pa pascal, Hz hertz, eV electronvolt, mol mole, Ω ohm, C coulomb, F farad, T tesla, K kelvin,"
    "M molar, H henry, cal calorie, Wh, byte"
)
_OTHER = (
    "in inch inches, ft foot feet ', yd yard, mi mile, lb lbs pound, oz ounce, gal gallon, qt quart, pt pint, cup,"
    "tsp teaspoon, tbsp tablespoon, ton tonne 吨, min mins minute 分钟, h hr hrs hour 小时, day 天, week wk, month,"
    "year yr yrs, ° deg degree 度, rad radian, dollar USD 美元, cent ¢, € euro EUR, £ GBP, ¥ yuan yen 元, km 公里,"
    "₹ rupee Rs, kg kgs 公斤, s secs, Å, atm, psi, rpm, wpm WPM, ppm, dB, kB KB, MB, GB, TB, am AM, pm PM"
)
_PREFIXES = "n nano, μ micro, m milli 毫, c centi 厘, d deci 分, k kilo 千, M mega, G giga"
_SPELLINGS = [
    (r"\\Omega", "Ω"),
    (r"\\mu\s*", "μ"),
    (r"\bper\b|每", "/"),
    (r"\bin(?=\s[a-z])", "at"),  # The preposition, and not inches.
    (r"(?<=[a-z]{2}) squared\b", "^2"),
    (r"(?<=[a-z]{2}) cubed\b", "^3"),
    (r"(?i)(?<![a-z])mph\b", " mile/h"),
    (r"(?i)(?<![a-z])kph\b", " km/h"),
    (r"(?i)(?:(?:°|degrees?)\s?)?celsius|摄氏度", "°C"),
    (r"(?i)(?:(?:°|degrees?)\s?)?fahrenheit", "°F"),
]
_POWERS = {"square": 2, "sq": 2, "平方": 2, "cubic": 3, "立方": 3}


def _rows(table: str) -> list[list[str]]:
    return [row.split() for row in table.split(",")]


_MEASURES = {
    prefix + name: prefixes[0] + names[0]
    for prefixes in [*_rows(_PREFIXES), [""]]
    for names in _rows(_METRIC)
    for prefix in prefixes
    for name in names
} | {name: names[0] for names in _rows(_OTHER) for name in names}

CHANGES_VALUE = (
    r"\b(?:or|and|not|maybe|perhaps|if|unless|otherwise|except|squared|cubed|factorial|plus|minus|divided|root|power"
    r"|times (?:a|the)|than|at (?:least|most)|below|mod|modulo|base|negative|is|isn't|wrong|incorrect|dozens?|lakhs?"
    r"|crores?|(?:hundred|thousand|[mb]illion|trillion)(?:th)?s?|half(?!-)|halves"
    r"|(?:third|(?:four|fif|six|seven|eigh|nin|ten)th)(?:s|(?![ -](?!of)[a-z])))\b"
    r"|[或不半]|以上|以下|分之|[百千万亿](?![米克瓦焦])"
)
"""Words after a number that change it or withdraw it."""
_FILLER = set("a an the of at on to for from with by each every all total left more fewer less unit units".split())
_ORDINALS = {"st", "nd", "rd", "th"}
_TOKEN = re.compile(
    rf"(?P<name>[°€£¥₹¢]|[平立]方|(?:[^\W\d_]|{FOREIGN}|')+)(?:\^\{{?(?P<power>-?\d)\}}?)?"
    r"|(?<=[a-zA-Z}])\s?(?:\*|\\cdot)|[\s.()/]|(?<!\s)-(?=[a-z]{3})"
)
_START = re.compile(rf"(?<=[\d}})\]|!])(?=[\s°(a-zA-Z]|{FOREIGN})|(?<=[a-zA-Z])(?=[{TEXT}°])|(?<=\\pi)(?=\s)")


@dataclass(frozen=True)
class Unit:
    measures: frozenset[tuple[str, int]] = frozenset()
    """Symbols with their powers."""
    nouns: frozenset[str] = frozenset()
    """The stems of its other words."""


@lru_cache(maxsize=4096)
def read_unit(text: str, after_number: bool = True) -> Unit | None:
    """`None` unless all of `text`, which follows a value and keeps the space before it, is a unit or nothing."""
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    tokens = list(_TOKEN.finditer(text))
    if "".join(token[0] for token in tokens) != text or re.search(CHANGES_VALUE, text.lower()):
        return None
    names = [token for token in tokens if token["name"]]
    if not all(_belongs(token, token is names[0], after_number) for token in names):
        return None
    measures: Counter[str] = Counter()
    nouns: set[str] = set()
    power = 1
    for token in names:
        name = token["name"]
        if symbol := _symbol(name):
            sign = -1 if "/" in text[: token.start()] else 1
            measures[symbol] += sign * power * int(token["power"] or 1)
        elif name in _POWERS:
            power = _POWERS[name]
        elif name.lower() not in _FILLER | _ORDINALS:
            nouns |= set(name) if re.match("[\u4e00-\u9fff]", name) else {_stem(name)}
    return Unit(frozenset(measures.items()), frozenset(nouns))


def _belongs(token: re.Match[str], first: bool, after_number: bool) -> bool:
    """Whether these letters can be part of a unit, and need not be variables.

    A short symbol can where it was typeset as text, or stands apart from a plain number: `2 m` is a length, while
    `2m` and `\\pi m` are products.
    """
    name, before = token["name"], token.string[: token.start()]
    as_text = before.endswith(TEXT) or TEXT in before and before.endswith(("/", "("))
    if _symbol(name):
        never_variables = name in ("cm", "mm", "km", "kg", "ft", "ml") or not re.fullmatch("[a-zA-Z]{1,2}", name)
        apart = before in (" ", " (") or not before and len(name) > 1
        return not first or as_text or never_variables or after_number and apart
    if len(name) == 1:
        return bool(re.match(FOREIGN, name)) or name == "a" and not first
    if len(name) == 2 and name.isascii() and not as_text:
        return after_number and name in _ORDINALS or name == "sq" or name in _FILLER and not first
    return as_text or is_spelled(name) or bool(re.fullmatch(f"{FOREIGN}+|[A-Z]{{2,}}s|pcs|pts", name))


def _symbol(name: str) -> str | None:
    """A symbol keeps its letter case, and a word may have a capital or be a plural."""
    word = name.lower() if len(name) > 3 or name.lower() in ("cm", "km", "kg", "ml", "day") else name
    return _MEASURES.get(word) or (_MEASURES.get(word.removesuffix("s")) if len(word) > 3 else None)


def _stem(noun: str) -> str:
    """The same for a singular and its plural."""
    noun = noun.lower()
    irregular = {"children": "child", "people": "person", "teeth": "tooth", "geese": "goose", "mice": "mouse"}
    return re.sub(r"(?:ies|ves|fe?|es|[sey])$", "", irregular.get(noun, noun).replace("men", "man")).rstrip("s")


def split_unit(text: str) -> tuple[str, Unit]:
    r"""An expression such as `4\pi` and the unit after it, if it has one."""
    for start in _START.finditer(text, max(0, len(text) - 60)):
        value, rest = text[: start.start()], text[start.start() :]
        after_number = bool(re.fullmatch(r"-?[\d.,]+", value))
        if rest.count("(") == rest.count(")") and (unit := read_unit(rest, after_number)):
            return value, unit
    return text, Unit()


def without_measures(text: str) -> str:
    """Turn "12 kg - 3 kg" into a bare calculation."""
    return re.sub(
        r"(?<=\d\s)[a-zA-Z]\b|[a-zA-Z]{2,}", lambda m: "" if _symbol(m[0]) or m[0] in _ORDINALS else m[0], text
    )


def same_unit(first: Unit, second: Unit) -> bool:
    """A missing unit agrees with any. "$5" agrees with "5 dollars a day", and "20°" with "20 °C"."""
    if Unit() in (first, second):
        return True
    if first.nouns and second.nouns and not (first.nouns <= second.nouns or second.nouns <= first.nouns):
        return False
    if first.measures and second.measures:
        shorter, longer = sorted((first.measures, second.measures), key=len)
        return shorter == longer or shorter < longer and shorter <= {("dollar", 1), ("°", 1)}
    return bool(first.nouns and second.nouns)
