"""Find a user's function by its path, and recognise it in a later run."""

import dis
import hashlib
import importlib
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from trl_search.errors import InputError

_LIBRARIES = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
_MUTATORS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"}


@dataclass(frozen=True)
class Identity:
    path: str
    """Where it was imported from. Only its last part is compared, so that its file may move."""
    fingerprint: str | None
    """Of its code and its settings. A record of format 1 has none."""

    @property
    def name(self) -> str:
        return self.path.rpartition(":")[2]

    def matches(self, other: Identity) -> bool:
        unknown = None in (self.fingerprint, other.fingerprint)
        return self.name == other.name and (unknown or self.fingerprint == other.fingerprint)

    def __str__(self) -> str:
        return self.path.replace(":", ".", 1)


def import_function(path: str) -> Any:
    """The object at `package.module.name`. As in TRL, the working directory is searched too."""
    module, _, name = path.replace(":", ".").rpartition(".")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {path!r}, which should look like `module.function`: {error}.") from error


def without_partials(function: Any) -> Any:
    return without_partials(function.func) if isinstance(function, partial) else function


def package_of(function: Any) -> str:
    return (without_partials(function).__module__ or "").partition(".")[0]


def identify(function: Any) -> Identity:
    """A function whose constants differ from run to run can give its own `fingerprint`, as an attribute."""
    inner = without_partials(function)
    module = "trl_search" if package_of(inner) == "trl_search" else inner.__module__
    own = getattr(function, "fingerprint", None) or getattr(inner, "fingerprint", None)
    description = own if isinstance(own, str) else repr(_Reader(package_of(inner)).describe(function))
    return Identity(
        f"{module}:{getattr(inner, '__name__', type(inner).__name__)}",
        hashlib.sha256(description.encode()).hexdigest()[:16],
    )


def arguments_read(function: Any) -> set[str] | None:
    """The keyword arguments that a function can see. `None` for all of them, if it looks into its `**kwargs`."""
    inner = without_partials(function)
    code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)
    if code is None:
        return None
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    rest = inspect.getargs(code).varkw
    return None if rest and any(rest in _names(each) for each in _instructions(code)) else set(named)


class _Reader:
    """Describes a function by its instructions, and by the functions and plain values that those refer to.

    Comments and layout do not count. Nor do libraries, this package's own code, and what the function itself changes
    as it runs, such as a counter or a cache.
    """

    def __init__(self, home: str):
        self._home = home
        self._seen: dict[int, object] = {}

    def describe(self, value: Any) -> object:
        if isinstance(value, str | bytes | int | float | complex | os.PathLike | None):
            return value
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if id(value) in self._seen:
            return "again"
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        self._seen[id(value)] = value
        if isinstance(value, list):
            return [self.describe(item) for item in value]
        if isinstance(value, dict):
            return [(self.describe(key), self.describe(item)) for key, item in value.items()]
        if isinstance(value, partial):
            return [self.describe(part) for part in (value.func, value.args, value.keywords)]
        if inspect.ismethod(value):
            return value.__name__, self.describe(value.__self__)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return [self.describe(method) for method in _methods(value)] if self._is_users(value) else value.__name__
        if not isinstance(value, ModuleType) and hasattr(value, "__wrapped__"):
            return self.describe(value.__wrapped__)
        return self._instance(value)

    def _function(self, function: FunctionType) -> object:
        code = function.__code__
        if not self._is_users(function):  # It may be a decorator's wrapper around the user's.
            return function.__name__, self.describe(getattr(function, "__wrapped__", None))
        instructions = list(_instructions(code))
        names = dict.fromkeys(name for each in instructions for name in _names(each))
        used = (each.argval for each in instructions if each.opname == "LOAD_GLOBAL")
        values = {name: function.__globals__[name] for name in used if name in function.__globals__}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                values[name] = cell.cell_contents
        for module in [value for value in values.values() if isinstance(value, ModuleType) and self._is_users(value)]:
            values |= {name: vars(module)[name] for name in names if name in vars(module)}
        changed = _changed_by(code)
        return (
            [
                (each.opname, None if isinstance(each.argval, CodeType) else self.describe(each.argval))
                for each in instructions
            ],
            [self.describe(default) for default in (function.__defaults__, function.__kwdefaults__)],
            [(name, self.describe(values[name])) for name in sorted(values) if name not in changed],
        )

    def _instance(self, instance: Any) -> object:
        kind = type(instance)
        if not self._is_users(kind) and not kind.__module__.startswith("trl_search"):
            return instance.item() if getattr(instance, "shape", None) == () else kind.__name__  # A NumPy number.
        methods = [method for method in _methods(kind) if method.__name__ != "__init__"]
        changed = set().union(*(_changed_by(method.__code__) for method in methods))
        settings = {name: value for name, value in getattr(instance, "__dict__", {}).items() if name not in changed}
        if not self._is_users(kind):  # Of a judge, its options count, and where it runs does not.
            settings = {name: value for name, value in settings.items() if type(value) in (str, int, float)}
        return self.describe(kind), [(name, self.describe(value)) for name, value in sorted(settings.items())]

    def _is_users(self, owner: Any) -> bool:
        """Whether a function, class or module is in the reward's own package, or in a file that is not installed."""
        name = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__ or ""
        package, module = name.partition(".")[0], sys.modules.get(name)
        if package == "trl_search":
            return False
        return package == self._home or not (getattr(module, "__file__", None) or _LIBRARIES[0]).startswith(_LIBRARIES)


def _methods(kind: type) -> list[FunctionType]:
    members = (getattr(member, "__func__", member) for base in kind.__mro__ for member in vars(base).values())
    return [member for member in members if isinstance(member, FunctionType)]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of nested functions and comprehensions too."""
    for instruction in dis.get_instructions(code):
        if instruction.opname != "NOP":
            yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    """The variables or attributes that it loads."""
    if "LOAD_" not in instruction.opname or "CONST" in instruction.opname:
        return ()
    loaded = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return tuple(name for name in loaded if isinstance(name, str))


def _changed_by(code: CodeType) -> set[str]:
    """The names that it assigns to, calls `append` and the like on, or has in a line that assigns to an item."""
    instructions = list(_instructions(code))
    changed = {each.argval for each in instructions if each.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")}
    for owner, method in pairwise(instructions):
        changed.update(_names(owner) if _MUTATORS.intersection(_names(method)) else ())
    for _, group in groupby(instructions, key=lambda each: each.positions and each.positions.lineno):
        line = list(group)
        if any(each.opname == "STORE_SUBSCR" for each in line):
            changed.update(name for each in line for name in _names(each))
    return changed
