"""References as spreadsheets write numbers: `1,125` is one of two values, and only its column tells which."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from trl_search.errors import InputError

# A number with its sign, currency and unit.
_QUANTITY = re.compile(r"\s*([-−+]?[€$£]? ?)(\d+(?:[.,\s'’]\d+)*)((?:[eE][-+]?\d+)?[^\d,]{0,20})")
_WITH_COMMA = re.compile(r"(?:[1-9]\d{0,2}(?:[.\s'’]\d{3})+|\d+)(?:,\d+)?")
_WITH_POINT = re.compile(r"(?:[1-9]\d{0,2}(?:[,\s'’]\d{3})+|\d+)(?:\.\d+)?")
_MAYBE_NEGATIVE = re.compile(r"\s*(?:\([€$£]?\d+(?:\.\d+)?\)|[\d.,]+-)\s*")


def require_plain_signs(references: Iterable[Any], source: str) -> None:
    """Among plain numbers, "(3)" and "3-" are how accountants write -3. The checker would not read them so."""
    doubtful, has_plain = None, False
    for value in references:
        if isinstance(value, str) and _MAYBE_NEGATIVE.fullmatch(value):
            doubtful = doubtful or value
        elif not isinstance(value, str) or _QUANTITY.fullmatch(value):
            has_plain = True
        else:
            return
    if doubtful and has_plain:
        raise InputError(
            f"The reference {doubtful!r} in {source} may be a negative number. Write such references plainly, with a "
            "minus sign in front if they are negative."
        )


def has_decimal_commas(references: Iterable[Any], separators: Collection[str], source: str) -> bool:
    """Raises `InputError` if the references do not tell. Semicolons between cells are a sign of decimal commas."""
    comma = point = either = None
    all_numbers = True
    for text in references:
        if not isinstance(text, str) or text.isdecimal():
            continue
        if not (quantity := _QUANTITY.fullmatch(text)):
            all_numbers = False
            continue
        fits_comma, fits_point = _WITH_COMMA.fullmatch(quantity[2]), _WITH_POINT.fullmatch(quantity[2])
        if fits_comma and not fits_point:
            comma = comma or text
        elif fits_point and not fits_comma:
            point = point or text
        elif fits_comma and "," in quantity[2]:
            either = either or text

    if set(separators) == {";"} and comma and not point:
        return True
    if ";" in separators:
        doubtful = comma or (None if point else either)
    else:  # Here "3,5" may well be a list of two.
        doubtful = comma if all_numbers and not point else None
    if doubtful:
        raise InputError(
            f"The references of {source} may have decimal commas, as in {doubtful!r}. Set `decimal_mark` to ',' if "
            "they do, or to '.' to read them as they are."
        )
    return False


def with_decimal_point(answer: Any) -> Any:
    """`1234.5` for `1.234,5`. Anything but such a number is returned as it is."""
    quantity = _QUANTITY.fullmatch(answer) if isinstance(answer, str) else None
    if not quantity or not _WITH_COMMA.fullmatch(quantity[2]):
        return answer
    return quantity[1] + re.sub(r"[^\d,]", "", quantity[2]).replace(",", ".") + quantity[3]
