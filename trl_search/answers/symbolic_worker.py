"""The process behind `symbolic.py`: reads `[given, reference, seconds]` a line, and writes `true` or `false`."""

import faulthandler
import json
import logging
import os
import re
import sys
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, normalize_latex
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy
from math_verify import verify
from math_verify.grader import is_equation, should_treat_as_complex

# Its unit stripping would read 2s, 3m and 5h as plain numbers.
_NORMALIZATION = NormalizationConfig(
    basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="none", equations=False
)
# The parser would drop these in silence: dots, primes, a number's base, and one side of an approximation.
# It would multiply numbers that stand side by side, as in "2 h 30 min".
_MISREAD = re.compile(r"\\[lc]?dots|\.\.|['\"]|\\approx|(?<![\w^{])\d+\}?_|(?<![\\a-zA-Z_^{])(?:\d|[a-zA-Z]) +\d")
_MIXED_NUMBER = re.compile(r"(?<![\w.^}])(\d+) ?(\\frac\{\d+\}\{\d+\})")


class _Parser(_Latex2Sympy):
    """The library takes any whole number before any rational one for a mixed number, so that 2(3) would be 5."""

    def convert_postfix_list(self, factors: list[Any], start: int = 0) -> Any:
        product = super().convert_postfix_list(factors, start)
        if isinstance(product, sympy.Rational) and start + 1 < len(factors):
            return self.convert_postfix(factors[start]) * self.convert_postfix_list(factors, start + 1)
        return product


@lru_cache(maxsize=1024)
def _parse(text: str, real: bool) -> Any:
    """All of `text`. Math-Verify's own `parse` falls back on what follows the last equals sign."""
    if _MISREAD.search(text):
        raise ValueError(text)
    text = _MIXED_NUMBER.sub(r"(\1+\2)", text).replace("°", r"^\circ").replace("%", r"\%")
    parser = _Parser(is_real=real, convert_degrees=False, config=ConversionConfig(lowercase_symbols=False))
    return parser.parse(normalize_latex(text, _NORMALIZATION))


def _same(given: Any, reference: Any) -> bool:
    if isinstance(given, sympy.MatrixBase) and isinstance(reference, sympy.MatrixBase):
        return given.shape == reference.shape and all(map(_same, given, reference, strict=True))
    if is_equation(given) or is_equation(reference):
        return isinstance(given, sympy.Eq) and isinstance(reference, sympy.Eq) and _same_equation(given, reference)
    return not _far_apart(given, reference) and verify(
        reference, given, allow_set_relation_comp=True, timeout_seconds=None
    )


def _same_equation(given: Any, reference: Any) -> bool:
    if any(all(map(_same, sides, reference.args, strict=False)) for sides in (given.args, given.args[::-1])):
        return True
    # Math-Verify compares solutions, so any two equations that SymPy cannot solve would be the same.
    if not all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in given.args + reference.args):
        return False
    if given.free_symbols != reference.free_symbols:
        return False
    ratio = sympy.simplify((given.lhs - given.rhs) / (reference.lhs - reference.rhs))
    if ratio.is_number and ratio.is_nonzero:
        return True
    return bool(sympy.solve(reference, reference.free_symbols)) and verify(reference, given, timeout_seconds=None)


def _far_apart(first: Any, second: Any) -> bool:
    """Math-Verify rounds to a fixed number of places, so it takes any two tiny numbers for the same."""
    if not all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in (first, second)):
        return False
    if any(side.has(sympy.UnevaluatedExpr) for side in (first, second)):  # Its percent sign.
        return False
    unknowns = sorted(first.free_symbols | second.free_symbols, key=str)
    point = {unknown: sympy.Rational(7 + 4 * place, 13) for place, unknown in enumerate(unknowns)}
    a, b = (side.evalf(40, subs=point) for side in (first, second))
    if not all(value.is_number and value.is_finite and abs(value) > 1e-100 * bool(point) for value in (a, b)):
        return False
    tolerance = 1e-5 if first.has(sympy.Float) or second.has(sympy.Float) else 1e-30
    return bool(abs(a - b) > tolerance * abs(b))


def main() -> None:
    logging.disable()
    with open(os.devnull, "w") as nowhere:
        for line in sys.stdin:
            given, reference, seconds = json.loads(line)
            # This watchdog is a C thread: it fires inside a long multiplication too, and with the parent gone.
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            try:
                real = not should_treat_as_complex(f"{given} {reference}")
                same = bool(_same(_parse(given, real), _parse(reference, real)))
            except Exception:  # SymPy raises all manner of errors on nonsense.
                same = False
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(same), flush=True)


if __name__ == "__main__":
    main()
