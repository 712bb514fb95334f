"""Whether two mathematical answers are the same. Every part of each must find its match in the other."""

import re

from trl_search.answers.equations import name_of, results, sides
from trl_search.answers.notation import TEXT, spell_in_digits, split_outside_brackets
from trl_search.answers.quantity import read_quantity, same_quantity
from trl_search.answers.symbolic import same_expression
from trl_search.answers.units import Unit, same_unit, split_unit
from trl_search.answers.words import is_prose

_CONJUNCTION = r"(?:,\s?)?(?:\b(?:or|and)\b|或者?|和|\\(?:lor|vee|land|wedge)\b)|;|\\\\"
_SEPARATOR = rf"{_CONJUNCTION}|(?<!\d),|,(?!\d{{3}}(?!\d))"
_SEPARATOR_OR_THOUSANDS = rf"{_CONJUNCTION}|,"
_INEQUALITY = re.compile(r"[<>]|\\[lg]eq?(?![a-z])")
_UNION = re.compile(r"(?:,\s?)?(?:\bor\b|或者?|\\(?:lor|vee|cup)(?![a-z]))")
_IN_A_BASE = re.compile(r"\(?(\d[\dA-F.]*)\)?_\{?\s?(\w+)\}?")


def is_value(text: str) -> bool:
    """Whether a normalized text is mathematics throughout, apart from units and the "and" or "or" of a list."""
    return bool(read_quantity(text)) or all(
        item and (read_quantity(item) or not is_prose(split_unit(item)[0])) for item in _items(text, _SEPARATOR)
    )


def same_value(given: str, reference: str, question: str = "") -> bool:
    """Whether two normalized answers, each a value, an equation or a list of them, are the same."""
    if _without_spacing(given) == _without_spacing(reference):
        return True
    if (first := read_quantity(given)) and (second := read_quantity(reference)):
        return same_quantity(first, second, question)
    given = re.split(r"\\(?:implies|Rightarrow|therefore)\b", given)[-1].strip()
    if _INEQUALITY.search(given + reference) and _UNION.search(f"{given} {reference}"):
        return _same_lists(_pieces_of_union(given), _pieces_of_union(reference), question)
    # A comma before three digits may be either, so `45,135` is a list only if the other side is.
    for separator in (_SEPARATOR, _SEPARATOR_OR_THOUSANDS):
        ours, theirs = _items(given, separator), _items(reference, separator)
        if len(ours) == len(theirs):
            return _same_lists(ours, theirs, question)
    ours, theirs = _items(given, _SEPARATOR), _items(reference, _SEPARATOR)
    if len(theirs) == 1 and (point := _coordinates(theirs[0], "()")):
        return _same_in_order(_by_name(ours), point, question)
    if len(ours) == 1 and (point := _coordinates(ours[0], "()")):
        return not reference.startswith(r"\{") and _same_in_order(point, _by_name(theirs), question)
    # "0.5 or 1/2" is one answer, spelled twice.
    repeats = len(theirs) == 1 and len(set(map(name_of, ours))) == 1
    return repeats and all(_same_item(item, theirs[0], question) for item in ours)


def _without_spacing(text: str) -> str:
    return re.sub(r"(?<![\d,])\s|\s(?!\d)", "", text.replace(TEXT, " "))


def _items(text: str, separator: str) -> list[str]:
    r"""The members of a list or a set. `1 \pm x` is two of them."""
    if members := re.fullmatch(r"(?:[a-zA-Z]\s?(?:=|\\in)\s?)?\\\{((?:(?!\\\{).)*)\\\}", text):
        text = members[1]
    items = []
    for item in map(str.strip, split_outside_brackets(text, separator)):
        if len(re.findall(r"\\(?:pm|mp)(?![a-z])", item)) == 1:
            items += [re.sub(r"\\(?:pm|mp)\s?", sign, item) for sign in "+-"]
        else:
            items.append(item)
    return items


def _pieces_of_union(text: str) -> list[str]:
    """The ranges of `x < 1 or x > 3`. An "and" does not part them."""
    return [piece.strip() for piece in split_outside_brackets(text, f"{_UNION.pattern}|,")]


def _coordinates(text: str, brackets: str) -> list[str]:
    """The parts of a tuple or an interval that is written with these two brackets, if it is one."""
    text = sides(text)[-1] if name_of(text) else text
    # In (1, 2) + (3, 4), something stands outside the brackets.
    if text[:1] + text[-1:] != brackets or len(split_outside_brackets(text, ".")) > 1:
        return []
    parts = split_outside_brackets(text[1:-1], _SEPARATOR if ", " in text else ",")
    return [part.strip() for part in parts] if len(parts) > 1 else []


def _by_name(items: list[str]) -> list[str]:
    """`y = 2, x = 1` is the point (1, 2)."""
    return sorted(items) if _are_different_unknowns(items) else items


def _are_different_unknowns(items: list[str]) -> bool:
    names = {name_of(item) or "" for item in items}
    return len(names) == len(items) and all(len(name) == 1 for name in names)


def _same_in_order(given: list[str], reference: list[str], question: str) -> bool:
    pairs = zip(given, reference, strict=False)
    return len(given) == len(reference) and all(same_value(ours, theirs, question) for ours, theirs in pairs)


def _same_lists(given: list[str], reference: list[str], question: str) -> bool:
    if len(given) > 1 and _are_different_unknowns(given) != _are_different_unknowns(reference):
        return _same_in_order(_by_name(given), _by_name(reference), question)
    unmatched = list(reference)
    for item in given:
        likeliest_first = sorted(unmatched, key=item.__ne__)
        if (match := next((other for other in likeliest_first if _same_item(item, other, question)), None)) is None:
            return False
        unmatched.remove(match)
    return not unmatched


def _same_item(given: str, reference: str, question: str) -> bool:
    """Either may be an equation."""
    if _without_spacing(given) == _without_spacing(reference):
        return True
    ours, theirs = sides(given), sides(reference)
    if len(ours) == len(theirs) == 1:
        return _same_term(given, reference, question)
    if len(theirs) == 1:
        # An equation that gives no value may still be a simplification, all of whose sides are the answer.
        values = results(given, question)
        return (any if values else all)(same_value(value, reference, question) for value in values or ours)
    if len(ours) == 1:
        return any(same_value(given, value, question) for value in results(reference, question))
    if name_of(reference) and name_of(given) == name_of(reference):
        return _same_item(given, theirs[-1], question)
    return same_expression(given, reference)


def _same_term(given: str, reference: str, question: str) -> bool:
    """Neither is a list or an equation."""
    if len(given) > 1 and given.isalpha() and given.lower() == reference.lower():  # "TV" may be a word after all.
        return True
    first, second = read_quantity(given), read_quantity(reference)
    if first and second:
        return same_quantity(first, second, question)
    for brackets in ("()", "[]", "(]", "[)"):
        if (ours := _coordinates(given, brackets)) and (theirs := _coordinates(reference, brackets)):
            return _same_in_order(ours, theirs, question)
    if _IN_A_BASE.fullmatch(given) or _IN_A_BASE.fullmatch(reference):
        return _same_numeral(given, reference, question)
    (given_value, given_unit), (value, unit) = _for_algebra(given), _for_algebra(reference)
    if not same_unit(given_unit, unit) or is_prose(given_value) or is_prose(value):
        return False
    # In `2 m` against `m + m`, the letter was a variable after all.
    as_variable = given_unit != unit and any(re.search(r"\d [a-zA-Z]{1,2}$", text) for text in (given, reference))
    return same_expression(given_value, value) or as_variable and same_expression(given, reference)


def _for_algebra(text: str) -> tuple[str, Unit]:
    if not (quantity := read_quantity(text)):
        return split_unit(text)
    if quantity.scale == "%":
        return rf"{float(quantity.value)}%" if quantity.places else rf"{quantity.value}%", quantity.unit
    (value,) = quantity.readings("")
    return f"{float(value):.{quantity.places}f}" if 6 <= quantity.places <= 17 else str(value), quantity.unit


def _same_numeral(given: str, reference: str, question: str) -> bool:
    """`52` answers `52_8`, whose question names the base. `52_8` answers `52` only if the question does."""
    ours, theirs = _IN_A_BASE.fullmatch(given), _IN_A_BASE.fullmatch(reference)
    if ours and theirs:
        return ours[1] == theirs[1] and spell_in_digits(ours[2]) == spell_in_digits(theirs[2])
    if ours:
        named = ours[2] == "10" or re.search(rf"(?:base\W{{0,3}}|_\{{?){ours[2]}\b", question)
        return ours[1] == reference and bool(named)
    return bool(theirs and theirs[1] == given)
