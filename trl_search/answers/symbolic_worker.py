"""The process behind `symbolic.py`: reads `[given, reference, seconds]` a line, and writes `true` or `false`."""

import faulthandler
import json
import logging
import os
import sys
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig
from math_verify import LatexExtractionConfig, parse, verify

# Its unit stripping would read 2s, 3m and 5h as plain numbers.
_LATEX = LatexExtractionConfig(
    boxed_match_priority=0,
    normalization_config=NormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="all", equations=False
    ),
)


@lru_cache(maxsize=1024)
def _parse(text: str) -> Any:
    parsed = parse(rf"\boxed{{{text}}}", [_LATEX], "no_fallback", "first_match", parsing_timeout=None)
    return parsed[0] if parsed else None


def _same(given: str, reference: str) -> bool:
    if given.replace(" ", "") == reference.replace(" ", ""):
        return True
    first, second = _parse(given), _parse(reference)
    if first is None or second is None:
        return False
    if isinstance(first, sympy.Tuple | sympy.Interval) and isinstance(second, sympy.FiniteSet) and "{" in reference:
        return False
    return not _far_apart(first, second) and verify(second, first, timeout_seconds=None)


def _far_apart(first: Any, second: Any) -> bool:
    """Math-Verify rounds to a fixed number of places, so it takes any two tiny numbers for the same."""
    if not all(isinstance(side, sympy.Expr) and side.is_number for side in (first, second)):
        return False
    if any(side.has(sympy.UnevaluatedExpr) for side in (first, second)):  # Its percent sign.
        return False
    a, b = first.evalf(40), second.evalf(40)
    if not (a.is_finite and b.is_finite):
        return False
    tolerance = 1e-5 if first.has(sympy.Float) or second.has(sympy.Float) else 1e-30
    return bool(a != 0 and b != 0 and abs(a - b) > tolerance * abs(b))


def main() -> None:
    logging.disable()
    with open(os.devnull, "w") as nowhere:
        for line in sys.stdin:
            given, reference, seconds = json.loads(line)
            # This watchdog is a C thread: it fires inside a long multiplication too, and with the parent gone.
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            try:
                same = _same(given, reference)
            except Exception:  # SymPy raises all manner of errors on nonsense.
                same = False
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(same), flush=True)


if __name__ == "__main__":
    main()
