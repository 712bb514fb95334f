"""One spelling for the many ways to write the same answer."""

import re
import unicodedata

_SYMBOLS = str.maketrans(
    {"−": "-", "–": "-", "×": r"\times ", "÷": r"\div ", "·": r"\cdot ", "π": r"\pi ", "∞": r"\infty ", "⁄": "/"}
    | {"≤": r"\le ", "≥": r"\ge ", "±": r"\pm ", "∪": r"\cup ", "、": ",", "。": ".", "’": "'"}
)
_BEFORE_FOLDING = [
    (re.compile("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+"), r"^{\g<0>}"),
    (re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])"), " "),
    (re.compile("，"), ", "),
]
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"<<[^<>]*>>", ""),  # GSM8K's calculator notes
        (r"\\(?:left|right|displaystyle|[bB]igg?[lr]?)(?![a-zA-Z])|\\!|\*\*|`", ""),
        (r"\{,\}|(?<=\d)\\,(?=\d{3}(?!\d))", ","),
        (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\frac\s*(\d|\{\d+\})\s*(\d|\{\d+\})", lambda m: rf"\frac{{{m[1].strip('{}')}}}{{{m[2].strip('{}')}}}"),
        (r"\^\s*(?:\\circ|\{\s*\\circ\s*\})|\\degree", "°"),
        (r"√\s*(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}"),
        (r"\bsqrt\(([^()]*)\)", r"\\sqrt{\1}"),
        (r"\\%", "%"),
        (r"\\?\$|(?<!\\)\\[()\[\]]", ""),
        (r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox)\s*\{([^{}]*)\}", r" \1"),
        (r"\s+", " "),
    ]
]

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
    if not text.isascii():
        for pattern, replacement in _BEFORE_FOLDING:
            text = pattern.sub(replacement, text)
        text = unicodedata.normalize("NFKC", text).translate(_SYMBOLS)
    for pattern, rewrite in _REWRITES:
        text = pattern.sub(rewrite, text)  # type: ignore[call-overload]
    return text.strip(' *_"').removesuffix(".").strip(' *_,;:"')


def spell_in_digits(text: str) -> str:
    """A leading number word below a hundred, such as "forty-two" or "四十二", as digits."""
    if not (match := _NUMBER_WORD.match(text)) or not match[0]:
        return text
    if match["ones"]:
        value = _ENGLISH.get((match["tens"] or "").lower(), 0) + _ENGLISH[match["ones"].lower()]
    else:
        value = (0 if match["shi"] is None else 10 * _CHINESE.get(match["shi"], 1)) + _CHINESE.get(match["ge"], 0)
    return f"{value}{text[match.end() :]}"
