"""The rule: one problem is a near-copy of another if it holds the other's text, but for a few small edits."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import inf
from typing import NamedTuple

from rapidfuzz.distance import LCSseq, Levenshtein

from trl_search.problems.overlap.tokens import CHARACTER, DIGITS, NAME, OPERATOR, SPELLED, tokenize
from trl_search.problems.overlap.wording import MATH, Reading

# Lengths, in words.
SHORT = 8
"""A shorter problem takes only one edit."""
LONG_QUESTION = 15
"""In a shorter question, one word in place of another asks something else."""
LONGEST_EDIT = 3

_NEGATIONS = frozenset(tokenize("not no never 不 没")[0])


class Stretch(NamedTuple):
    """Some consecutive tokens of a problem."""

    reading: Reading
    start: int
    end: int

    @property
    def codes(self) -> tuple[int, ...]:
        return tuple(self.reading.codes[self.start : self.end])

    @property
    def kinds(self) -> str:
        return self.reading.kinds[self.start : self.end]


def are_near_copies(one: Reading, other: Reading, from_template: bool) -> bool:
    """`from_template` says that many problems have all that these two share. The rest then tells them apart."""
    inner, outer = (one, other) if len(one.codes) <= len(other.codes) else (other, one)
    # Two quick tests that nearly all other problems fail.
    if not _one_within_the_other(one.math, other.math):
        return False
    if LCSseq.similarity(inner.codes, outer.codes) < len(inner.codes) / 2:
        return False
    if one.images_key != other.images_key or not _options_agree(one, other):
        return False
    if not inner.codes:
        return not outer.codes
    # The shorter one may be the one with the instruction, if its names are shorter too.
    pairs = [(inner, outer), (outer, inner)] if len(outer.codes) < 1.2 * len(inner.codes) else [(inner, outer)]
    return any(
        (place := _best_place(whole, part)) and _few_small_edits(part, place, from_template) for part, whole in pairs
    )


def _one_within_the_other(one: Sequence[int], other: Sequence[int]) -> bool:
    return LCSseq.similarity(one, other) == min(len(one), len(other))


def _options_agree(one: Reading, other: Reading) -> bool:
    """In any order. A question without options agrees with any."""
    fewer, more = (one, other) if len(one.options) <= len(other.options) else (other, one)
    missing = set(fewer.options).difference(more.options)
    return len(missing) <= (len(fewer.options) + 1) // 4 and _one_within_the_other(one.option_math, other.option_math)


def _best_place(outer: Reading, inner: Reading) -> Stretch | None:
    best, distance = None, min(len(inner.codes) // 2 + 2, 256)
    for place in _places(outer, inner):
        found = Levenshtein.distance(
            inner.codes, outer.codes[place.start : place.end], score_cutoff=distance, score_hint=8
        )
        if found < distance:
            best, distance = place, found
    return best


def _places(outer: Reading, inner: Reading) -> Iterator[Stretch]:
    """Where `inner` may lie in `outer`: from one sentence's start to another's end, or between its own end words."""
    size, starts, ends = len(inner.codes), set(outer.bounds), set(outer.bounds)
    if size > 3 or len(inner.math) > 1:
        first, last = tuple(inner.codes[:2]), tuple(inner.codes[-2:])
        reach = 4 if _words(inner.kinds) < SHORT else 1
        for at, pair in enumerate(pairwise(outer.codes)):
            if pair == first and not _goes_on(outer.kinds[_sentence(outer, at).start : at][::-1][:reach]):
                starts.add(at)
            if pair == last and not _goes_on(outer.kinds[at + 2 : _sentence(outer, at + 1).end][:reach]):
                ends.add(at + 2)
    ordered, slack = sorted(ends), min(4 + size // 4, 40)
    for start in sorted(starts):
        for end in ordered[bisect_left(ordered, start + size - slack) : bisect_right(ordered, start + size + slack)]:
            if end > start:
                yield Stretch(outer, start, end)


def _goes_on(kinds: str) -> bool:
    """Whether a calculation goes on in these tokens: "What is 7 + 5" does not lie in "What is 7 + 5 + 3"."""
    return DIGITS in kinds or OPERATOR in kinds or kinds.startswith(SPELLED)


def _few_small_edits(inner: Reading, place: Stretch, from_template: bool) -> bool:
    edits = list(_edits(inner, place))
    if any(_is_another_sentence(old, new) for old, new in edits):
        return False
    words = min(_words(inner.kinds), _words(place.kinds)) + len(inner.options)
    replaced = Counter(side.codes for edit in edits if all(side.kinds for side in edit) for side in edit)
    # The same edit in several places, as of a name, is paid for once.
    costs = {}
    for old, new in edits:
        repeated = max(replaced[old.codes], replaced[new.codes]) > 1
        costs[old.codes, new.codes] = _cost(old, new, repeated, words, from_template)
    # Equal numbers are evidence of a copy. Without them, less may differ.
    return sum(costs.values()) <= (1 if words < SHORT else 2 + (DIGITS in inner.kinds) + words // 100)


def _edits(inner: Reading, place: Stretch) -> Iterator[tuple[Stretch, Stretch]]:
    steps = Levenshtein.opcodes(inner.codes, place.reading.codes[place.start : place.end], score_hint=8)
    for equal, group in groupby(steps, lambda step: step.tag == "equal"):
        if not equal:
            run = list(group)
            yield (
                Stretch(inner, run[0].src_start, run[-1].src_end),
                Stretch(place.reading, place.start + run[0].dest_start, place.start + run[-1].dest_end),
            )


def _is_another_sentence(old: Stretch, new: Stretch) -> bool:
    """A first or last sentence that seems dropped, where the other problem has its own: "Why?" and "By whom?"."""
    bounds = old.reading.bounds
    first = old.start == 0 and old.end >= bounds[1] and new.start > 0
    last = old.end == bounds[-1] and old.start <= bounds[-2] and new.end < len(new.reading.codes)
    return first or last


def _cost(old: Stretch, new: Stretch, repeated: bool, words: float, from_template: bool) -> float:
    """1 for words added or dropped and for a new name, 2 for another word, and infinite if the problem changes."""
    kinds = old.kinds + new.kinds
    if OPERATOR in kinds or (SPELLED in old.kinds and SPELLED in new.kinds):
        return inf
    if DIGITS in kinds:  # A number may go missing from prose, but never become another.
        around = "".join(side.reading.kinds[max(0, side.start - 2) : side.end + 2] for side in (old, new))
        return 2 if kinds == DIGITS and len(MATH.findall(around)) == 1 else inf
    if max(_words(old.kinds), _words(new.kinds)) > (LONGEST_EDIT if words >= SHORT else 2):
        return inf
    if not (old.kinds and new.kinds):
        return 1 if _NEGATIONS.isdisjoint(old.codes + new.codes) else 2
    # A name that the problem already has is someone else: "How old is Ann?" after "How old is Tom?".
    is_name = NAME in old.kinds and NAME in new.kinds and not _occurs(new, old.reading)
    if from_template and not (DIGITS in old.reading.kinds and (is_name or CHARACTER in kinds)):
        return inf
    if is_name and (repeated or old.reading.math or old.reading.options or not _in_question(old, SHORT)):
        return 1
    if not repeated and _in_question(old, LONG_QUESTION):
        return inf
    return 1 if CHARACTER in kinds else 2  # Chinese names have no capital to be known by.


def _in_question(stretch: Stretch, shorter_than: int) -> bool:
    """The question is a sentence with a question mark, or else the last."""
    reading = stretch.reading
    number = bisect_right(reading.bounds, stretch.start) - 1
    asks = reading.asks[number] if any(reading.asks) else number == len(reading.asks) - 1
    return bool(asks) and _words(_sentence(reading, stretch.start).kinds) < shorter_than


def _occurs(stretch: Stretch, reading: Reading) -> bool:
    return set(stretch.codes) <= set(reading.codes)


def _sentence(reading: Reading, at: int) -> Stretch:
    following = bisect_right(reading.bounds, at)
    return Stretch(reading, reading.bounds[following - 1], reading.bounds[following])


def _words(kinds: str) -> float:
    """Two Chinese characters make a word."""
    return len(kinds) - kinds.count(CHARACTER) / 2
