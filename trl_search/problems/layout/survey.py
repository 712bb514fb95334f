"""What columns a source has, judged by all of its rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trl_search.errors import InputError
from trl_search.problems.names import cell, fold, is_filled


class Survey:
    """`rows` is gone through once here, and again for each question that the names alone do not settle.

    `paths` are the names that may be asked for. The fields inside them, and beside them, count as columns too.
    """

    def __init__(self, rows: Iterable[Any], source: str, paths: Iterable[str]):
        self._rows, self.source = rows, source
        self._opened = {fold(path.rsplit(".", depth)[0]) for path in paths for depth in range(path.count(".") + 1)}
        self.names: dict[str, None] = {}
        self.examples: dict[str, Any] = {}
        """The first value of each column that has any."""
        for row in self.rows():
            self._note(row, "")

    def rows(self) -> Iterator[dict[str, Any]]:
        return (row for row in self._rows if isinstance(row, dict))

    def values(self, name: str) -> Iterator[Any]:
        return filter(is_filled, (cell(row, name) for row in self.rows()))

    def listed(self) -> str:
        return f"Its columns are: {', '.join(repr(name[:60]) for name in list(self.names)[:40])}."

    def has(self, name: str) -> bool:
        return fold(name) in map(fold, self.names)

    def require(self, option: str, name: str) -> str:
        """The source's spelling of a name that the user gave."""
        if not self.has(name):
            raise InputError(f"`{option}` names {name!r}, which {self.source} does not have. {self.listed()}")
        return name if name in self.names else self._spelling(option, name, self.names) or name

    def filled(self, wanted: Sequence[str], option: str = "prompt_template") -> list[str]:
        """The source's spelling of those columns that have a value in some row."""
        return [name for usual in wanted if (name := self._spelling(option, usual, self.examples))]

    def preferred(self, wanted: Sequence[str], option: str) -> tuple[str, ...]:
        """The first column that has values. Where files were merged, also those that take its place in other rows."""
        names: list[str] = []
        for name in filter(None, (self._spelling(option, usual, self.examples, not names) for usual in wanted)):
            if not names or not self.share_a_row(name, names):
                names.append(name)
        return tuple(names)

    def share_a_row(self, name: str, others: Sequence[str]) -> bool:
        return any(
            is_filled(cell(row, name)) and any(is_filled(cell(row, other)) for other in others) for row in self.rows()
        )

    def beside(self, column: str | None) -> dict[str, str]:
        """The filled columns at the top and those nested beside `column`, each with the last part of its name."""
        parents = ("", (column or "").rpartition(".")[0])
        return {name: name.rpartition(".")[2] for name in self.examples if name.rpartition(".")[0] in parents}

    def _spelling(self, option: str, wanted: str, names: Iterable[str], alone: bool = True) -> str | None:
        matches = [name for name in names if fold(name) == fold(wanted)]
        if alone and len(matches) > 1 and any(sum(name in row for name in matches) > 1 for row in self.rows()):
            raise InputError(f"{self.source} has both {matches[0]!r} and {matches[1]!r}. Name one in `{option}`.")
        return matches[0] if matches else None

    def _note(self, fields: dict[Any, Any], prefix: str) -> None:
        for key, value in fields.items():
            name = f"{prefix}{key}"
            if name not in self.examples:
                self.names[name] = None
                if is_filled(value):
                    self.examples[name] = value
            if isinstance(value, dict) and fold(name) in self._opened:
                self._note(value, f"{name}.")
