"""Problems on disk: a JSON object a line, with images and other bytes in files named by their content."""

import datetime
import decimal
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from trl_search.files import replacing
from trl_search.problems.images import read_images
from trl_search.problems.problem import Problem

_AS_TEXT: dict[str, Any] = {
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": decimal.Decimal,
}


@dataclass
class ProblemStore:
    path: Path
    blobs: Path

    def encode(self, problem: Problem) -> bytes:
        return json.dumps(vars(problem), default=self._encode_value).encode() + b"\n"

    def decode(self, line: bytes) -> Problem:
        return Problem(**json.loads(line, object_hook=self._decode_value if b'"$' in line else None))

    def __iter__(self) -> Iterator[Problem]:
        return self.share(0, 1)

    def share(self, rank: int, size: int) -> Iterator[Problem]:
        """Every `size`-th problem."""
        with self.path.open("rb") as lines:
            yield from map(self.decode, islice(lines, rank, None, size))

    def at(self, offset: int) -> Problem:
        with self.path.open("rb") as lines:
            lines.seek(offset)
            return self.decode(lines.readline())

    def _encode_value(self, value: Any) -> Any:
        if hasattr(value, "save"):  # A PIL image.
            return {"bytes": read_images(value, Path())[0], "path": None}
        if isinstance(value, bytes):
            path = self.blobs / hashlib.sha256(value).hexdigest()[:32]
            if not path.exists():
                self.blobs.mkdir(exist_ok=True)
                with replacing(path) as file:
                    file.write(value)
            return {"$blob": path.name}
        if type(value).__name__ in _AS_TEXT:
            return {f"${type(value).__name__}": str(value)}
        return value.tolist() if hasattr(value, "tolist") else str(value)

    def _decode_value(self, value: dict[str, Any]) -> Any:
        (name, text), *others = value.items() or [("", "")]
        if others or not name.startswith("$") or not isinstance(text, str):
            return value
        if name == "$blob" and text.isalnum():
            return (self.blobs / text).read_bytes()
        return _AS_TEXT[name[1:]](text) if name[1:] in _AS_TEXT else value
