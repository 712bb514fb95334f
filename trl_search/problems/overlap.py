"""Recognise evaluation problems among training problems."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from trl_search.problems.problem import Problem

GRAM = 8
SHARE = 0.7
"""A problem overlaps a test problem if it holds this share of the test problem's 8-grams of words."""


class HeldOut:
    """Letter case, spacing, punctuation and added instructions do not hide an overlap. Other images do."""

    def __init__(self, problems: Iterable[Problem]):
        self._owners: dict[int, list[int]] = defaultdict(list)
        self._sizes: list[int] = []
        for problem in problems:
            grams = _grams(problem, problem.text)
            for gram in grams:
                self._owners[gram].append(len(self._sizes))
            self._sizes.append(len(grams))

    def overlaps(self, problem: Problem, instruction: str) -> bool:
        grams = _grams(problem, problem.text.removesuffix(instruction))
        shared = Counter(owner for gram in grams for owner in self._owners.get(gram, ()))
        return any(count >= SHARE * self._sizes[owner] for owner, count in shared.items())


def _grams(problem: Problem, text: str) -> set[int]:
    words = re.findall(r"[a-z]+|\d+|[^\W\d_]|[-+*/^=]", text.casefold())
    images = hash(tuple(problem.images))
    return {hash((images, *words[start : start + GRAM])) for start in range(max(1, len(words) - GRAM + 1))}
