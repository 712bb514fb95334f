"""Dataclass fields that double as command-line options."""

import json
from collections.abc import Mapping
from dataclasses import field, fields
from types import NoneType
from typing import Any, get_args, get_type_hints

from trl_search.errors import InputError


def option(default: Any, help: str, **argparse_kwargs: Any) -> Any:
    """A keyword-only dataclass field that `TrlParser` turns into a flag."""
    return field(default=default, kw_only=True, metadata={"help": help, **argparse_kwargs})


def pick[T](options_type: type[T], values: Mapping[str, Any]) -> T:
    """A dataclass of options, made of those `values` that it has fields for."""
    return options_type(**{each.name: values[each.name] for each in fields(options_type) if each.name in values})  # type: ignore[arg-type]


def require_values(options_type: Any, values: Mapping[str, Any]) -> None:
    """Refuse `None`, which is also what a blank in a recipe reads as, for an option that gives it no meaning."""
    for each in fields(options_type):
        is_blank = each.default is not None and values.get(each.name, "") is None
        # Not `each.type`, from which a parser strips the `None`.
        if is_blank and NoneType not in get_args(get_type_hints(options_type)[each.name]):
            raise InputError(f"`{each.name}` has no value. Give it one, or leave the option out.")


def require_range(config: object, *names: str, low: float, high: float = float("inf")) -> None:
    """Refuse the first of the named options that is set and lies outside `[low, high]`."""
    for name in names:
        value = getattr(config, name)
        if value is not None and not (isinstance(value, int | float) and low <= value <= high):
            bounds = f"of at least {low}" if high == float("inf") else f"from {low} to {high}"
            raise InputError(f"`{name}` must be a number {bounds}, not {value!r}.")


def require_choice(config: Any, *names: str) -> None:
    """Refuse the first of the named options that is not among its `choices`."""
    for name in names:
        value, choices = getattr(config, name), config.__dataclass_fields__[name].metadata["choices"]
        if value not in choices:
            raise InputError(f"`{name}` must be one of {', '.join(map(str, choices))}, not {value!r}.")


def as_dict(config: object, name: str) -> dict[str, Any] | None:
    """An option that is a mapping in Python and in a recipe, and JSON on the command line."""
    value = getattr(config, name)
    try:
        mapping = json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError:
        mapping = value
    if not isinstance(mapping, dict | None):
        raise InputError(f"`{name}` must be a JSON object, not {value!r}.")
    return mapping or None
