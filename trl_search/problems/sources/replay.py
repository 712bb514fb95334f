"""Go through rows several times, in memory that does not grow with them."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from trl_search.errors import BadProblem


@dataclass
class Reopened:
    """For a source that is cheap to read again."""

    open: Callable[[], Iterable[Any]]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.open())


class Recorded:
    """For a stream: each row is fetched once, when it is first needed, and then kept in a temporary file."""

    def __init__(self, rows: Iterable[Any]):
        self._rows = iter(rows)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._end = 0

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < self._end or self._fetch():
            self._file.seek(position)
            row = pickle.load(self._file)
            position = self._file.tell()
            yield row

    def _fetch(self) -> bool:
        for row in self._rows:
            try:
                stored = pickle.dumps(row)
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                stored = pickle.dumps(BadProblem(f"one of its values cannot be stored ({error})"))
            self._file.seek(self._end)
            self._end += self._file.write(stored)
            return True
        return False
