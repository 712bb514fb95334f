"""Find a problem's near-copies among many others, in a time that does not grow with their number."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from zlib import crc32

import numpy as np

from trl_search.problems.overlap.near_copy import LONGEST_EDIT, are_near_copies
from trl_search.problems.overlap.tokens import OPERATOR
from trl_search.problems.overlap.wording import Reading, Sentence, Wording
from trl_search.problems.problem import Problem

MAX_ENTRIES = 1000
"""A search reads this many entries of the index at most, those of the rarest features."""
MAX_MISSES = 12
"""A search ends when this many of the likeliest candidates have turned out to be other problems."""
MIN_COMMON = 10
"""What this many problems share belongs to a template or an instruction."""

# An entry of the index is a feature's hash in its high bits, and the number of a problem in these.
_NUMBER_BITS = np.uint64(2**26 - 1)


class HeldOut:
    """Test problems, read without an instruction of ours."""

    def __init__(self, problems: Iterable[Problem]):
        self._index = CopyIndex(map(Wording.of, problems))

    def overlaps(self, problem: Problem, instruction: str) -> bool:
        return next(self._index.copies_of(Wording.of(problem, instruction)), None) is not None


class CopyIndex:
    """Wordings, numbered from 0. Only those that share rare features with a problem are compared with it."""

    def __init__(self, wordings: Iterable[Wording]):
        self._readings = [Reading.of(wording) for wording in wordings]
        self._common = _common_sentences(self._readings)
        # Those that neither ask nor calculate are an instruction, whatever their language.
        self._boilerplate = {each for each in self._common if not each.asks and OPERATOR not in each.kinds}
        entries = array("Q")
        for number, reading in enumerate(self._readings):
            self._readings[number] = reading = self._trim(reading)
            entries.frombytes((_features(reading, to_store=True) | np.uint64(number)).tobytes())
        self._entries = np.frombuffer(entries, np.uint64)
        self._entries.sort()

    def copies_of(self, wording: Wording) -> Iterator[int]:
        """The numbers of its near-copies, likeliest first."""
        return self._search(self._trim(Reading.of(wording)), lambda _: True)

    def copies_of_member(self, number: int, wanted: Callable[[int], bool]) -> Iterator[int]:
        """The near-copies of an indexed wording. `wanted` is asked just before each test, and may spare it."""
        return self._search(self._readings[number], lambda other: other != number and wanted(other))

    def _trim(self, reading: Reading) -> Reading:
        """Without the instructions that are not known by their words."""
        if len(self._readings) < MIN_COMMON:  # Too few to learn an instruction from.
            return reading.calculation()
        return reading.without(self._boilerplate.__contains__) if self._boilerplate else reading

    def _search(self, reading: Reading, wanted: Callable[[int], bool]) -> Iterator[int]:
        misses = 0
        for number, from_template in self._candidates(reading):
            if not wanted(number):
                continue
            other = self._readings[number]
            if are_near_copies(reading, other, from_template) and not self._one_is_an_empty_template(reading, other):
                yield number
            elif (misses := misses + 1) == MAX_MISSES:
                return

    def _one_is_an_empty_template(self, one: Reading, other: Reading) -> bool:
        """A problem with nothing but its set's usual question lies in all the others, and is a copy of none."""
        inner, outer = sorted((one, other), key=lambda reading: len(reading.codes))
        adds_something = len(outer.codes) > len(inner.codes) + LONGEST_EDIT
        return adds_something and not inner.options and self._common.issuperset(inner.sentences())

    def _candidates(self, reading: Reading) -> Iterator[tuple[int, bool]]:
        """Those that share rare features, likeliest first, and whether even the rarest that each shares is common."""
        features = _features(reading, to_store=False)
        starts = self._entries.searchsorted(features)
        counts = self._entries.searchsorted(features | _NUMBER_BITS, "right") - starts
        rarest = counts.argsort(kind="stable")
        starts, counts = starts[rarest], counts[rarest]
        before = counts.cumsum() - counts
        taken = np.minimum(counts, np.maximum(MAX_ENTRIES - before, 0))
        places = (starts - before).repeat(taken) + np.arange(taken.sum())
        sharers = counts.repeat(taken)
        numbers, first, voters = np.unique(
            self._entries[places] & _NUMBER_BITS, return_index=True, return_inverse=True
        )
        order = (-np.bincount(voters, 1 / sharers)).argsort(kind="stable")
        return zip(numbers[order].tolist(), (sharers[first[order]] >= MIN_COMMON).tolist(), strict=True)


def _features(reading: Reading, to_store: bool) -> np.ndarray:
    """Hashes of which a copy keeps many. Python hashes tuples of integers alike in every process."""
    codes, math = tuple(reading.codes), tuple(reading.math)
    features = set(map(hash, _runs(codes, 3)))
    if to_store and len(codes) > 32:  # Half are enough, and every search brings all.
        features = {feature for feature in features if feature % 2}
    if len(codes) < 12 or not to_store:
        features.update(map(hash, _runs(codes, 2)))
    if len(codes) < 16:
        features.update(map(hash, _runs(codes, 1)))
    # Problems from one template differ only in their numbers, in their options, or in how their parts combine.
    sentences = [hash(codes[start:end]) for start, end in pairwise(reading.bounds)]
    features.update(sentences, map(hash, _runs(sentences, 2)), map(hash, _runs((0, *math, 0), 4)))
    features.update(map(hash, _runs(reading.options, 2)), map(hash, [(*codes, 0), (*math, 1), tuple(reading.options)]))
    images = crc32(reading.images_key.encode()) << 31
    return np.sort((np.fromiter(features, np.int64) ^ images).view(np.uint64) & ~_NUMBER_BITS)


def _runs(values: Sequence[int], length: int) -> Iterator[tuple[int, ...]]:
    return zip(*[values[start:] for start in range(length)], strict=False)


def _common_sentences(readings: list[Reading]) -> set[Sentence]:
    """Those that a fifth of the problems have, if that is enough to be common."""
    sample = readings[:: len(readings) // 5000 + 1]
    counts = Counter(sentence for reading in sample for sentence in set(reading.sentences()))
    return {sentence for sentence, count in counts.items() if count >= max(MIN_COMMON, len(sample) / 5)}
