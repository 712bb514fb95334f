"""The calculations in one side of an equation, such as `3 boxes * 4 + 2`, and their exact values."""

import ast
import operator
import re
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache

from trl_search.answers.notation import TEXT

MAX_UNIT_WORDS = 4
MAX_BITS = 2000

_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (rf"[ {TEXT}&€£¥₹]+", " "),
        (r" \([a-zA-Z']+(?: [a-zA-Z']+)+\)", ""),  # A remark
        (r"\(([\u4e00-\u9fff]+)\)", r" \1"),  # A unit, in Chinese
        (r"\\boxed ?\{([^{}]*)\}", r"\1"),
        (r"(?<=\d) ?\\frac\{(\d+)\}\{(\d+)\}", r" \1/\2"),
        (r"(?<=\d) and (?=\d+/\d)", " "),
        (r"(?<=[a-z]{2})\^(?:[23]|\{[23]\})", ""),  # Square and cubic measures
        *[(r"\^\{([^{}]*)\}", r"^(\1)"), (r"\\frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))")] * 2,
        (r"\\(?:times|cdot(?!s))|(?<=\w\w )[xX](?= [\d(])|(?<=[\d)%] )(?:[xX]|times|multiplied by)(?= [\d(])", "*"),
        (r"\\div|divided by(?= [\d(])", "÷"),
        (r"plus(?= [\d(])", "+"),
        (r"minus(?= [\d(])", "-"),
        (r"(?<=\)) ?\((?=-?\d)", "*("),
    ]
]
_TOKEN = re.compile(
    r"""
      (?P<other> \d+(?::\d+)+ | 0\d+ | \d+(?:\.\d+){2,}  # Times and dates
               | \d+,(?:\d{1,2}|\d{4,})(?!\d)  # A decimal comma
               | \d{31,} | \\[a-zA-Z]+ | \.\.+ )
    | (?P<number> (?:\d+\ \d+/\d+ | (?:\d{1,3}(?:[,\ ]\d{3})+(?!\d)|\d+)(?:\.\d+)? | \.\d+) (?:\ ?%)? )
    | (?P<word> (?:[a-zA-Z][a-zA-Z']*|[\u4e00-\u9fff]+) (?:[/-][a-zA-Z]{2,})* )
    | (?P<operator> [-+*/÷^] )
    | (?P<bracket> [()] )
    | \S
    """,
    re.VERBOSE,
)
# In `2 x` and `2ab`, the letters are unknowns. Other words end a calculation because they begin a clause.
_NOT_A_UNIT = re.compile(
    r"(?<=\d)(?!kg|[ck]m|ml)[a-zA-Z]{1,2}\b|(?![gmL])[a-zA-Z]\b"
    r"|(?:and|or|but|so|then|is|are|was|not|if|which|because|since|to|for)\b"
)
_OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}


@dataclass
class Calculation:
    """Numbers and the operators between them, with the words that follow each number taken out."""

    before: str
    """The text that stands before it."""
    after: str = ""
    tokens: list[str] = field(default_factory=list)
    numbers: list[str] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    """The words after each number."""

    @property
    def formula(self) -> str:
        """Without the half of a bracket that belongs to the sentence."""
        formula = " ".join(self.tokens)
        unclosed = formula.count("(") - formula.count(")")
        return formula.removeprefix("( " * unclosed) if unclosed > 0 else formula.removesuffix(" )" * -unclosed)

    @property
    def is_complete(self) -> bool:
        return bool(self.tokens) and self.tokens[-1] not in "-+*/÷^("


def calculations(side: str) -> list[Calculation]:
    """Those in normalized text."""
    for pattern, replacement in _SPELLINGS:
        side = pattern.sub(replacement, side)
    found: list[Calculation] = []
    current: Calculation | None = None
    for token in _TOKEN.finditer(side):
        if not (current and _extend(current, token)):
            current = Calculation(side[: token.start()])
            if not _extend(current, token):
                current = None
                continue
            found.append(current)
        current.after = side[token.end() :]
    return [calculation for calculation in found if calculation.numbers]


def _extend(calculation: Calculation, token: re.Match[str]) -> bool:
    """Add the token if it can come next, and say whether it could."""
    text, kind = token[0], token.lastgroup
    if not calculation.is_complete:
        if kind == "number":
            calculation.numbers.append(text)
            calculation.units.append("")
        elif text not in "(-":
            return False
    elif kind == "word":
        if _NOT_A_UNIT.match(token.string, token.start()):
            return False
        calculation.units[-1] += f" {text}"
        return calculation.units[-1].count(" ") <= MAX_UNIT_WORDS
    elif kind != "operator" and text != ")":
        return False
    calculation.tokens.append(text)
    return True


def readings(formula: str) -> set[Fraction]:
    """Its value, and those of the other things that its writer may have meant. None if it cannot be read."""
    formula = re.sub(r"(?<=\d)[, ](?=\d{3}(?![\d/]))", "", formula)
    spellings = {re.sub(r"(\d+) (\d+/\d+)", r"(\1+\2)", formula)}
    if "%" in formula:  # 20% is a fifth or twenty, and 50 + 20% may be 60.
        spellings = {
            re.sub(pattern, replacement, spelling)
            for spelling in spellings
            for pattern, replacement in [
                (r"([\d.]+) ?%", r"(\1/100)"),
                ("%", ""),
                (r"([-+]) ([\d.]+) ?%", r"* (1 \1 \2/100)"),
            ]
        }
    if "/" in formula:  # 6 / 1/2 divides by a half, and 6 / 2 * 3 may divide by six.
        spellings |= {re.sub(r"(?<=[/÷] )([\d.]+ / [\d.]+)", r"(\1)", spelling) for spelling in spellings}
        spellings |= {re.sub(r"^(.* / .*) / (\S+ / \S+)$", r"\1 / (\2)", spelling) for spelling in spellings}
    if "." in formula:  # Much of the world writes a thousand as 1.000.
        spellings |= {re.sub(r"(?<=[1-9])(0*)\.(?=\d{3}(?!\d))", r"\1", spelling) for spelling in spellings}
    return {value for value in map(_evaluate, spellings) if value is not None}


@lru_cache(maxsize=4096)
def _evaluate(formula: str) -> Fraction | None:
    if formula.isascii() and formula.isdigit():
        return Fraction(int(formula))
    quoted = re.sub(r"[\d.]+", r"'\g<0>'", formula).replace("^", "**").replace("÷", "/")  # Floats are not exact.
    try:
        return _value(ast.parse(quoted, mode="eval").body)
    except SyntaxError, ValueError, ZeroDivisionError, RecursionError:
        return None


def _value(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(str(digits)):
            return Fraction(digits)
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand)
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATIONS:
            first, second = _value(left), _value(right)
            bits = max(first.numerator.bit_length(), first.denominator.bit_length(), 1) * abs(second)
            if not isinstance(operation, ast.Pow) or second.denominator == 1 and bits <= MAX_BITS:
                return _OPERATIONS[type(operation)](first, second)
    raise ValueError("It is not plain arithmetic.")
