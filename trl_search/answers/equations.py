"""What an equation says the answer is. `x = 6` and `70 - 27 = 43` give a value; `3x - 4y = 12` is a line."""

import re

from trl_search.answers.notation import split_outside_brackets
from trl_search.answers.units import without_measures
from trl_search.answers.words import is_prose

_EQUALS = r"=|\\in(?![a-z])"
_APPROX = r"\\approx"
_GREEK = "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau|phi|chi|psi|omega|ell"
_VARIABLE = (
    r"(?:\\(?:Delta|angle|triangle|vec|hat|bar|overline|overrightarrow|det)\s?|m\s?\\angle\s?)?"
    rf"\{{?\s?(?:[^\W\d_]|[A-Z]{{2,4}}|\\(?:var)?(?i:{_GREEK})|max|min|\\?gcd|lcm)\}}?"
    r"(?:_\s?\w+|_\{[^{}]*\})?(?:'*|\^\*|\^\{-1\})"
)
_NAME = re.compile(
    rf"{_VARIABLE}(?:\([^=]*\)|\[[^=]*\])?|\({_VARIABLE}(?:,\s?{_VARIABLE})+\)|\[[A-Z]{{3,}}\]"
    r"|\\frac\{d\w?\}\{d\w\}.*|d\w/d\w|\\(?:lim|int|sum|prod|max|min)(?![a-z]).*"
)
_OPERATION = re.compile(
    r"\\(?:times|cdot|div|frac|sqrt|pi|d?binom|choose|[lc]?dots|[lr](?:floor|ceil)|log|ln|(?:arc)?(?:sin|cos|tan))"
    r"|(?<!\S)x(?=\s[\d(.])"
)
_ANOTHER_STATEMENT = re.compile(r"[<>]|\\(?:[lgn]eq?|to|rightarrow|iff|equiv)(?![a-z])|[\d}]\s[a-zA-Z](?:_\w)?\s?$")


def is_name(text: str) -> bool:
    """Whether it names one unknown, as `x_1`, `f(2)`, `\\angle ABC` and "total cost" do."""
    return bool(_NAME.fullmatch(text)) or is_prose(text) and not re.search(r"[^\w\s'()-]|\d|\s-", text)


def is_arithmetic(text: str) -> bool:
    """Whether it is a calculation with no unknown in it."""
    return not re.search(r"[^\d\s.,+*/^(){}\[\]%°!€£¥_-]", without_measures(_OPERATION.sub("", text)))


def sides(text: str) -> list[str]:
    return [side.strip() for side in split_outside_brackets(text, f"{_EQUALS}|{_APPROX}")]


def name_of(text: str) -> str | None:
    first, *others = sides(text)
    return first if others and is_name(first) else None


def results(text: str, question: str) -> list[str]:
    r"""The value that an equation gives, or nothing if the equation is itself the answer.

    The left side must be a name, a calculation, or what the question asks for. `\frac13 \approx 0.33` gives two
    spellings of its value.
    """
    *working, last = sides(text)
    if not working or any(_ANOTHER_STATEMENT.search(side) for side in working[1:]):
        return []
    if working[-1].isdigit() and last.isdigit() and working[-1] != last:
        return []
    first = working[0]
    asked = re.search(rf"(?<![-+*/^\d]){re.escape(_squeezed(first))}(?![-+*/^=\d<>])", _squeezed(question))
    if not (is_name(first) or asked or all(map(is_arithmetic, working))):
        return []
    rounded = re.search(rf"{_APPROX}\s*{re.escape(last)}$", text) and is_arithmetic(working[-1])
    return [last, working[-1]] if rounded else [last]


def _squeezed(text: str) -> str:
    return re.sub(r"[\s{}]|\\left|\\right", "", text)
