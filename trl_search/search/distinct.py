"""Tell a new solution from a near-copy of an earlier one."""

import re
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

MAX_OVERLAP = 0.6
"""A solution is distinct if at most this share of its 4-grams occurs in any one solution before it."""
COMPARED = 32
"""Among more solutions than this, a new one is compared only with those that a sample of its 4-grams points to."""


class DistinctSolutions:
    def __init__(self) -> None:
        self._grams: list[array[int]] = []
        self._holders: dict[int, list[int]] = defaultdict(list)
        """The solutions that have a 4-gram in their sample. Filled only once there are too many to compare with."""
        self._sampled = 0

    def add(self, tokens: Sequence[int]) -> bool:
        """Keep a solution if it is distinct, and say whether it was."""
        grams = set(map(hash, zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False))) or {hash(tuple(tokens))}
        if any(len(grams.intersection(kept)) > MAX_OVERLAP * len(grams) for kept in self._likeliest_copies(grams)):
            return False
        self._grams.append(array("q", grams))
        return True

    def _likeliest_copies(self, grams: set[int]) -> Sequence[Iterable[int]]:
        if len(self._grams) <= COMPARED:
            return self._grams
        for number in range(self._sampled, len(self._grams)):
            for gram in _sample(self._grams[number]):
                self._holders[gram].append(number)
        self._sampled = len(self._grams)
        votes = Counter(number for gram in _sample(grams) for number in self._holders.get(gram, [])[-COMPARED:])
        return [self._grams[number] for number, _ in votes.most_common(COMPARED)]


def _sample(grams: Iterable[int]) -> list[int]:
    """The smallest hashes, which similar solutions have in common."""
    return sorted(grams)[:COMPARED]


def word_tokens(text: str) -> list[int]:
    """Stands in for the model's tokens on a chat-only API."""
    return [zlib.crc32(word.encode(errors="replace")) for word in re.findall(r"[a-zA-Z]+|\S", text)]
