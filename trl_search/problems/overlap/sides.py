"""Split problems into `train` and `test`, so that near-copies stay together and no problem ever changes sides."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from trl_search.files import write_text
from trl_search.problems.overlap.index import CopyIndex
from trl_search.problems.overlap.wording import Wording
from trl_search.problems.problem import Problem

Side = Literal["train", "test"] | None

FILE = "sides.json"
MAX_GROUP = 20
"""A chain of near-copies moves as one up to this many problems, or 1% of all. A longer one could empty a side."""


def assign_sides(
    problems: Iterable[Problem], test_size: float, earlier: Mapping[str, Side], instruction: str = ""
) -> dict[str, Side]:
    """The side of each problem's id. `None` leaves out a problem that has near-copies on both sides.

    `earlier` is the last result for this run, and all of it is kept. `problems` is read once. It must hold the earlier
    problems too, so that their new copies are found. `instruction` is the one that was added to the problems.
    """
    ids: list[str] = []

    def wordings() -> Iterator[Wording]:
        for problem in problems:
            if problem.id and earlier.get(problem.id, "new") is not None:
                ids.append(problem.id)
                yield Wording.of(problem, instruction)

    def by_hash(number: int) -> Side:
        return side_by_hash(ids[number], test_size)

    index, sides = CopyIndex(wordings()), dict(earlier)
    for group in _groups(index, [id not in earlier for id in ids]):
        taken = {earlier[ids[number]] for number in group if ids[number] in earlier}
        together = len(taken) < 2 and len(group) <= max(MAX_GROUP, len(ids) / 100)
        for number in group:
            if ids[number] not in sides:
                near = taken if together else _sides_of_copies(index, number, ids, sides)
                if len(near) > 1:
                    sides[ids[number]] = None
                else:
                    sides[ids[number]] = next(iter(near)) if near else by_hash(group[0] if together else number)
    return sides


def side_by_hash(problem_id: str, test_size: float) -> Side:
    return "test" if int(problem_id, 16) < test_size * 16**16 else "train"


def read_sides(folder: Path, test_size: float) -> dict[str, Side]:
    """Those stored in `folder`, unless they are for another `test_size`."""
    stored = json.loads((folder / FILE).read_text(encoding="utf-8")) if (folder / FILE).exists() else {}
    return stored["sides"] if stored.get("test_size") == test_size else {}


def write_sides(folder: Path, test_size: float, sides: Mapping[str, Side]) -> None:
    write_text(folder / FILE, json.dumps({"test_size": test_size, "sides": sides}))


def _groups(index: CopyIndex, is_new: list[bool]) -> Iterable[list[int]]:
    """The problems that chains of near-copies join, by union-find. Only new problems make links."""
    parents = list(range(len(is_new)))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = number = parents[parents[number]]
        return number

    def link(number: int) -> None:
        for copy in index.copies_of_member(number, lambda other: root(other) != root(number)):
            parents[root(number)] = root(copy)

    for number, new in enumerate(is_new):
        if new:
            link(number)
    groups = defaultdict(list)
    for number in range(len(parents)):
        groups[root(number)].append(number)
    return groups.values()


def _sides_of_copies(index: CopyIndex, number: int, ids: list[str], sides: Mapping[str, Side]) -> set[Side]:
    found: set[Side] = set()
    for copy in index.copies_of_member(number, lambda other: sides.get(ids[other]) not in (None, *found)):
        found.add(sides[ids[copy]])
    return found
