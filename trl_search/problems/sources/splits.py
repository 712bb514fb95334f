"""Which split of a source is read, and which files of a folder belong to it."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from trl_search.errors import InputError

logger = logging.getLogger(__name__)

_KEYWORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "dev", "val"},
    "test": {"test", "testing", "eval", "evaluation"},
}


@dataclass(frozen=True)
class Split:
    named: str | None = None
    usual: str = "train"
    """What is read when none is named and there are several."""

    def choose(self, source: str, splits: Collection[str]) -> str:
        split = self.named or (next(iter(splits)) if len(splits) == 1 else self.usual)
        if split not in splits:
            raise InputError(
                f"{source} has no split {split!r}. Choose one of: {', '.join(map(str, splits))}, with `dataset_split`."
            )
        return split

    def files(self, folder: Path, files: list[Path]) -> list[Path]:
        """As in `datasets`, names such as `train-01.csv` and `test/a.csv` make splits. Without any, all is `train`."""
        splits: dict[str | None, list[Path]] = defaultdict(list)
        for file in files:
            splits[_split_of(file.relative_to(folder))].append(file)
        others = splits.pop(None, [])
        named = {str(split): files for split, files in splits.items()} or {"train": others}
        chosen = self.choose(str(folder), named)
        if splits and others:
            message = f"{others[0]} is in none of the splits of its folder ({', '.join(named)})"
            if not self.named:
                raise InputError(
                    f"{message}. Put {chosen!r} in its name to read it, or set `dataset_split` to leave it out."
                )
            logger.warning("%s. Files left out: %d.", message, len(others))
        return named[chosen]


def _split_of(path: Path) -> str | None:
    if shard := re.match(r"data/(\w+)-\d{5}-of-\d{5}", path.as_posix()):
        return shard[1]
    for part in path.parts:
        words = set(re.split(r"[-._ \d]", part.lower()))
        if split := next((split for split, keywords in _KEYWORDS.items() if keywords & words), None):
            return split
    return None
