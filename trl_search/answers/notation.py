"""One spelling for the many ways to write the same answer."""

import re
import unicodedata
from fractions import Fraction

TEXT = "\x1f"
r"""Stands for the space before what was typeset as text: `\frac12\text{ mg}` is a mass, and `\frac12 mg` a product.

It is whitespace to `\s`, `strip` and `split`.
"""
CODE = re.compile(r"(?:```|\[asy\]).*?(?:(?P<closer>```|\[/asy\])|\Z)", re.DOTALL)
"""A block of code, or of a drawing's commands. One that is never closed runs to the end."""

_SYMBOLS = str.maketrans(
    {"−": "-", "–": "-", "×": r"\times ", "÷": r"\div ", "·": r"\cdot ", "π": r"\pi ", "∞": r"\infty ", "⁄": "/"}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "±": r"\pm ", "∪": r"\cup ", "∈": r"\in "}
    | {"⇒": r"\implies ", "⋅": r"\cdot ", "、": ",", "。": ".", "।": ".", "’": "'"}
)
_BEFORE_FOLDING = [
    (re.compile("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+"), r"^{\g<0>}"),
    (re.compile("[₀-₉]+"), r"_{\g<0>}"),
    (re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])"), " "),
    (re.compile("，"), ", "),
    (re.compile("[✅✓✔⭐\ufe0f\U0001f300-\U0001faff]"), ""),
]
_REPEATING = (
    r"(?<![\d.])(?P<whole>\d{0,20})\.(?P<once>\d{0,20}?)"
    r"(?:\\(?:overline|bar) ?\{(?P<bar>\d{1,40})\}|\\(?:overline|bar) ?(?P<digit>\d)|\((?P<round>\d{1,40})\)"
    r"|(?P<dots>\\dot\{\d\}(?:\d{0,40}\\dot\{\d\})?)|(?P<run>\d{1,6}?)(?P=run){2,20} ?(?:\.\.\.|\\[lc]?dots))"
)


def _as_fraction(repeating: re.Match[str]) -> str:
    period = re.sub(r"\D", "", repeating[repeating.lastgroup or 0])
    whole, once = repeating["whole"], repeating["once"]
    value = (int(whole + once or 0) + Fraction(int(period), 10 ** len(period) - 1)) / 10 ** len(once)
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"<<[^<>]*>>", ""),  # GSM8K's calculator notes
        (r"\*\*(?:(?<=[\d)]..)|(?<=\b[a-z]..))(\d+)", r"^{\1}"),
        (r"\{,\}|,\\! ?|\\,(?<=\d..)(?=\d{3}(?!\d))", ","),
        (r"\\(?:left|right|displaystyle|[bB]igg?[lr]?)(?![a-zA-Z])|\\!|\*\*|`", ""),
        (r"\\(?<!\\\\)[,;: ]|\\q?quad|~", " "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\frac\s*(\d|\{\d+\})\s*(\d|\{\d+\})", lambda m: rf"\frac{{{m[1].strip('{}')}}}{{{m[2].strip('{}')}}}"),
        (r"\^\s*(?:\\circ|\{\s*\\circ\s*\})|\\degree", "°"),
        (r"√\s*(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}"),
        (r"sqrt(?<![\\a-zA-Z]....)\(([^()]*)\)", r"\\sqrt{\1}"),
        (r"pi(?<![\\a-zA-Z]..)\b", r"\\pi"),
        (r">=|<=|=>", lambda m: {">=": r"\ge ", "<=": r"\le ", "=>": r"\implies "}[m[0]]),
        (r"!=(?<![\d)]..)|\\not ?=", r"\\ne "),
        (_REPEATING, _as_fraction),
        (r"\\%", "%"),
        (r"^'([^']+)'\.?$", r"\1"),
        (r"!(?<=[\s.]!)$|\^\{\\(?:text|mathrm)\{(?:st|nd|rd|th)\}\}", ""),
        (r"\\(?:begin|end)\{(?:align|equation|gather)(?:ed|\*)?\}|(?:\\\\\s?)?&(?=\s?=)", " "),
        (r"^\$?(-?)\\\$ ?([\d,.]*\d)\$?\.?$", r"\1\2 dollars"),
        (r"(?:\$|\\\)) (?=[a-zA-Z])", TEXT),
        (r"\\?\$|\\(?<!\\\\)[()\[\]]", ""),
        (
            r"(?:\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox)\s*\{|\{\\rm\b)((?:[^{}]|\{[^{}]*\})*)\}",
            rf"{TEXT}\1",
        ),
        (r"\\(?:text|mathrm)\s*\{([^{}]*)\}", rf"{TEXT}\1"),  # One font inside another
        (r"\s{2,}|[^\S ]", lambda m: TEXT if TEXT in m[0] else " "),
        (r"x(?:(?<=\dx)(?=\d)|(?<=\d\sx)\s(?=\d))", r"\\times "),
        (r"(?<=\d)\s?([AaPp])\.\s?([Mm])\b\.?", r" \1\2"),
    ]
]
_BRACKET = r"(?P<opening>[(\[{]|\\begin\b|\\langle)|(?P<closing>[)\]}]|\\end\b|\\rangle)"

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_ENGLISH = {word: value for value, word in enumerate(f"{_ONES} seventeen eighteen nineteen".split())} | {
    word: tens * 10
    for tens, word in enumerate(["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"], 2)
}
_CHINESE = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_NUMBER_WORD = re.compile(
    rf"(?:(?P<tens>\w+ty)[- ])?(?P<ones>{'|'.join(_ENGLISH)})\b"
    r"|(?=[零一二两三四五六七八九十])(?:(?P<shi>[一二三四五六七八九]?)十)?(?P<ge>[零一二两三四五六七八九])?(?![百千万亿点分])",
    re.IGNORECASE,
)


def normalize(text: str) -> str:
    """Drop what is only typesetting: math delimiters, fonts, spacing, full-width forms and the final stop."""
    if text.isdigit() and text.isascii():
        return text
    if not text.isascii():
        for pattern, replacement in _BEFORE_FOLDING:
            text = pattern.sub(replacement, text)
        text = unicodedata.normalize("NFKC", text).translate(_SYMBOLS)
    for pattern, rewrite in _REWRITES:
        text = pattern.sub(rewrite, text)  # type: ignore[call-overload]
    return text.strip(f' {TEXT}*_"').removesuffix(".").strip(f' {TEXT}*_,;:"')


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """`text` cut where the pattern `separator` matches, but never inside brackets or a matrix. Parts keep spaces."""
    parts, start, depth = [], 0, 0
    for match in re.finditer(f"{_BRACKET}|{separator}", text):
        if match["opening"]:
            depth += 1
        elif match["closing"]:
            depth = max(0, depth - 1)
        elif depth == 0:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def spell_in_digits(text: str) -> str:
    """A leading number word below a hundred, such as "forty-two" or "四十二", as digits."""
    if not (match := _NUMBER_WORD.match(text)) or not match[0]:
        return text
    if match["ones"]:
        value = _ENGLISH.get((match["tens"] or "").lower(), 0) + _ENGLISH[match["ones"].lower()]
    else:
        value = (0 if match["shi"] is None else 10 * _CHINESE.get(match["shi"], 1)) + _CHINESE.get(match["ge"], 0)
    return f"{value}{text[match.end() :]}"
