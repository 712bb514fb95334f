"""A trainer's problems, read once into a temporary store, and then fetched by number."""

import hashlib
import logging
import tempfile
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trl_search.problems.config import ProblemConfig
from trl_search.problems.problem import Problem
from trl_search.problems.reader import EXCLUDED, ProblemReader
from trl_search.problems.store import ProblemStore
from trl_search.rewards.calls import RewardFunc
from trl_search.rewards.rewards import reference_check

logger = logging.getLogger(__name__)


class ProblemSet:
    def __init__(self, source: Any, config: ProblemConfig, reward_func: RewardFunc):
        self._folder = tempfile.TemporaryDirectory(prefix="trl-search-")
        self._store = ProblemStore(Path(self._folder.name, "problems.jsonl"), Path(self._folder.name, "blobs"))
        self._offsets = array("q")
        self.has_images, self.skipped, self.excluded = False, 0, 0
        digest = hashlib.sha256()
        with self._store.path.open("wb") as file:
            for problem in ProblemReader(source, config, reference_check(reward_func)):
                if problem.skipped:
                    self.skipped += 1
                    self.excluded += problem.skipped == EXCLUDED
                    if self.skipped <= 3:
                        logger.warning("Skipping row %d: %s.", problem.row, problem.skipped)
                    continue
                self._offsets.append(file.tell())
                file.write(self._store.encode(problem))
                self.has_images |= bool(problem.images)
                digest.update(problem.id.encode())
        self.fingerprint = digest.hexdigest()[:16]
        if self.skipped:
            logger.warning(
                "Using %d rows; skipped %d, of which %d are excluded.", len(self), self.skipped, self.excluded
            )

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> Problem:
        return self._store.at(self._offsets[index])

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._store)
