"""Problems on disk: a JSON object a line, with images and other bytes in files named by their content."""

import datetime
import decimal
import hashlib
import json
import logging
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trl_search.files import replacing
from trl_search.problems.images import read_images
from trl_search.problems.problem import Problem
from trl_search.problems.reader import EXCLUDED

logger = logging.getLogger(__name__)

TAG = "$trl-search"
"""The key of an object that stands for a value which JSON lacks. Users' own objects do not have it."""

READERS: dict[str, Callable[[str], Any]] = {
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": decimal.Decimal,
    "timedelta": lambda text: import_module("pandas").Timedelta(text).to_pytimedelta(),
    "Timedelta": lambda text: import_module("pandas").Timedelta(text),
    "Timestamp": lambda text: import_module("pandas").Timestamp(text),
    "datetime64": lambda text: import_module("pandas").Timestamp(text),
    "timedelta64": lambda text: import_module("pandas").Timedelta(text),
}
"""By the name of a type, what reads its `str` again."""


class ProblemStore:
    def __init__(self, path: Path, blobs: Path):
        self.path, self.blobs = path, blobs

    def dumps(self, value: Any) -> bytes:
        return json.dumps(value, default=self._encode_value).encode()

    def encode(self, problem: Problem) -> bytes:
        return self.dumps(vars(problem)) + b"\n"

    def decode(self, line: bytes) -> Problem:
        return Problem(**json.loads(line, object_hook=self._decode_value if TAG.encode() in line else None))

    def __iter__(self) -> Iterator[Problem]:
        return self.share(0, 1)

    def share(self, rank: int, size: int, first_row: int = 1) -> Iterator[Problem]:
        """Every `size`-th problem, from `first_row` to the end and then from the beginning."""
        with self.path.open("rb") as later, self.path.open("rb") as earlier:
            lines = chain(islice(later, first_row - 1, None), islice(earlier, first_row - 1))
            yield from map(self.decode, islice(lines, rank, None, size))

    def _encode_value(self, value: Any) -> Any:
        if hasattr(value, "save"):  # A PIL image.
            return {"bytes": read_images(value, Path())[0], "path": None}
        if isinstance(value, bytes):
            path = self.blobs / hashlib.sha256(value).hexdigest()[:32]
            if not path.exists():
                self.blobs.mkdir(exist_ok=True)
                with replacing(path) as file:
                    file.write(value)
            return {TAG: ["blob", path.name]}
        if type(value).__name__ in READERS:
            return {TAG: [type(value).__name__, str(value)]}
        return value.tolist() if hasattr(value, "tolist") else str(value)

    def _decode_value(self, value: dict[str, Any]) -> Any:
        match value:
            case {"$trl-search": ["blob", str(name)]} if name.isalnum():
                return (self.blobs / name).read_bytes()
            case {"$trl-search": [str(kind), str(text)]} if kind in READERS:
                return READERS[kind](text)
        return value


class ProblemSet(ProblemStore):
    """A trainer's usable problems, in a temporary store from which they are fetched by number."""

    def __init__(self, problems: Iterable[Problem]):
        self._folder = tempfile.TemporaryDirectory(prefix="trl-search-")
        super().__init__(Path(self._folder.name, "problems.jsonl"), Path(self._folder.name, "blobs"))
        self._offsets = array("q")
        self.has_images = self.has_tools = False
        skipped, excluded, digest = 0, 0, hashlib.sha256()
        with self.path.open("wb") as file:
            for problem in problems:
                if problem.skipped:
                    skipped, excluded = skipped + 1, excluded + (problem.skipped == EXCLUDED)
                    if skipped <= 3:
                        logger.warning("Skipping row %d: %s.", problem.row, problem.skipped)
                    continue
                self._offsets.append(file.tell())
                file.write(self.encode(problem))
                self.has_images |= bool(problem.images)
                self.has_tools |= problem.uses_tools
                digest.update(problem.id.encode())
        self.fingerprint = digest.hexdigest()[:16]
        if skipped:
            logger.warning("Using %d rows; skipped %d, of which %d are excluded.", len(self), skipped, excluded)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> Problem:
        with self.path.open("rb") as lines:
            lines.seek(self._offsets[index])
            return self.decode(lines.readline())
