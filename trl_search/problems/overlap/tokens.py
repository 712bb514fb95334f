"""Text as words, numbers and operators, the same however it is spaced, cased or typeset."""

import re
import unicodedata
from functools import lru_cache
from zlib import crc32

import regex

# The kinds of token, a letter each, so that a text's kinds are a string.
WORD = "w"
NAME = "N"
"""A word with a capital."""
CHARACTER = "c"
"""Of a script that has no spaces between words, such as Chinese."""
DIGITS = "1"
OPERATOR = "+"
SPELLED = "s"
"""A number or an operation in words."""

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen""".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_CHINESE = "一二三四五六七八九"
_ENGLISH_NUMBERS = [*_SMALL, *(ten + unit for ten in _TENS for unit in ["", *(f"-{word}" for word in _SMALL[1:10])])]
_CHINESE_TENS = ["", "十", *(digit + "十" for digit in _CHINESE[1:])]
_CHINESE_NUMBERS = [ten + unit or "零" for ten in _CHINESE_TENS for unit in ["", *_CHINESE]]

_SPELLED = {word: str(number) for words in (_ENGLISH_NUMBERS, _CHINESE_NUMBERS) for number, word in enumerate(words)}
_SPELLED |= {"plus": "+", "minus": "-", "times": "*", "divided": "/"}
_SPELLED |= {"两": "2", "加": "+", "减": "-", "乘": "*", "除": "/"}
_SPELLED |= {
    word: word
    for word in """hundred thousand million billion half third quarter twice double triple add subtract multiply divide
    sum difference product quotient 百 千 万 亿 半""".split()
}
_FUNCTIONS = set("sqrt sin cos tan cot sec csc log ln pi binom".split())
_SYNONYMS = dict.fromkeys(("she", "him", "his", "her", "hers"), "he") | {"她": "他", "an": "a", "percent": "%"}
_NOT_NAMES = set("who whose what when where which why how simplify factor expand differentiate integrate".split())

_SYMBOLS = {"×": "*", "·": "*", "⋅": "*", "÷": "/", "⁄": "/", "−": "-", "–": "-", "√": " sqrt ", "π": " pi "}
_SYMBOLS |= {"≤": "<=", "≥": ">=", "≠": "<>", "。": ". ", "।": ". ", "؟": "?"}
_COMMANDS = {"times": "*", "cdot": "*", "div": "/", "lt": "<", "gt": ">", "ne": "<>", "neq": "<>"}
_COMMANDS |= {"le": "<=", "leq": "<=", "ge": ">=", "geq": ">="}
_COMMANDS |= dict.fromkeys(
    """text textbf textit textrm textnormal emph mbox mathrm mathbf mathit mathbb operatorname displaystyle left right
    big Big bigg quad qquad dots ldots cdots""".split(),
    "",
)
_ARGUMENT = r"\s*(\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}|\w)"
_FRACTION = re.compile(rf"\\[dtc]?frac{_ARGUMENT}{_ARGUMENT}")
_COMMAND = re.compile(r"\\(?:begin|end)\{\w+\*?\}|\^\s*\{?\\circ|\\\\|\\([a-zA-Z]+)")
_MARKUP = re.compile(r"\\[()\[\],;!]|\*\*|[${}\\]")
_SYMBOL = re.compile(f"[{''.join(_SYMBOLS)}]")

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(
    rf"""
    (?i:{"|".join(_TENS)})-(?:{"|".join(_SMALL[1:10])})\b
    | [[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+
    | \d+(?:,\d{{3}}(?!\d))*(?:\.\d+)? | (?<!\w)\.\d+
    | [{_CHINESE[1:]}]?十[{_CHINESE}]?
    | 张三 | 李四 | 王五 | 赵六  # Stock names, whose numerals count nothing.
    | [{_UNSPACED}]
    | [[*/^%\p{{Sm}}\p{{So}}]--[°]] | (?<=\d)!
    | -(?!\s*[a-zA-Z]{{2}})  # A minus, and not a hyphen.
    | \)(?=\s*[*/^]) | \((?<=[*/-]\s*\()  # Only brackets that can change a result.
    """,
    regex.VERBOSE | regex.VERSION1,
)
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]")


def plain(text: str) -> str:
    r"""Without LaTeX and Unicode variants: `$\dfrac{1}{2} \times x²$` becomes `1/2 * x^2`."""
    if not text.isascii():
        text = re.sub("(?=[¼-¾⅐-⅞])", " ", re.sub("[⁰¹²³⁴-⁹]+", r"^\g<0>", text))
        text = _SYMBOL.sub(lambda match: _SYMBOLS[match[0]], unicodedata.normalize("NFKC", text))
    for _ in range(3):  # Fractions within fractions.
        text = _FRACTION.sub(_fraction, text)
    text = _COMMAND.sub(lambda match: f" {_COMMANDS.get(match[1], match[1] or '')} ", text)
    return _MARKUP.sub("", text)


def _fraction(match: re.Match[str]) -> str:
    return " " + "/".join(f"({part})" if "+" in part or "-" in part[2:] else part for part in match.groups()) + " "


def tokenize(text: str) -> tuple[tuple[int, ...], str]:
    """A code and a kind for each token of a plain text. Tokens that mean the same have the same code."""
    if not (tokens := _TOKEN.findall(text)):
        return (), ""
    codes, kinds = zip(*map(_read_token, tokens), strict=True)
    return codes, "".join(kinds)


@lru_cache(maxsize=1 << 17)
def _read_token(token: str) -> tuple[int, str]:
    word = token.casefold()
    if word[-1].isdecimal():
        whole, _, decimals = "".join(str(unicodedata.decimal(c, c)) for c in word if c != ",").partition(".")
        word, kind = f"{whole or 0}.{decimals}".rstrip("0").rstrip("."), DIGITS
    elif word in _SPELLED:
        word, kind = _SPELLED[word], SPELLED
    elif word in _FUNCTIONS or word in "-*/^!()" or unicodedata.category(word[0]) == "Sm":
        kind = OPERATOR
    elif _IS_UNSPACED.match(word):
        word, kind = _SYNONYMS.get(word, word), CHARACTER
    else:
        kind = NAME if token[0].isupper() and word not in _NOT_NAMES else WORD
        word = _SYNONYMS.get(word, word.removesuffix("s") if len(word) > 3 else word)
    return crc32(word.encode()), kind
