"""The problems that a model of ours was trained on, kept in its folder so that an evaluation can notice them."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from trl_search.files import replacing
from trl_search.problems.overlap.index import CopyIndex
from trl_search.problems.overlap.wording import Wording

FILE = "_trained_on.jsonl"
"""A push of the model leaves out names that begin with an underscore."""


def read_trained_on(model: str) -> Iterator[Wording]:
    """Nothing for a model that our trainers did not save. A checkpoint has those of the folder that it is in."""
    folder = Path(model).expanduser().resolve()
    folders = [folder, folder.parent] if folder.name.startswith("checkpoint-") else [folder]
    if model and (path := next((each / FILE for each in folders if (each / FILE).is_file()), None)):
        with path.open(encoding="utf-8") as lines:
            yield from (Wording(*json.loads(line)) for line in lines)


def write_trained_on(folder: Path, wordings: Iterable[Wording]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / FILE) as file:
        written = set()
        for line in (json.dumps(wording).encode() + b"\n" for wording in wordings):
            if hash(line) not in written:
                written.add(hash(line))
                file.write(line)


def count_trained_on(model: str, wordings: Iterable[Wording]) -> int | None:
    """How many of these problems the model was trained on, as they are or as near-copies. `None` if it is unknown."""
    trained = read_trained_on(model)
    if (first := next(trained, None)) is None:
        return None
    index = CopyIndex(wordings)
    return len({number for wording in chain([first], trained) for number in index.copies_of(wording)})
