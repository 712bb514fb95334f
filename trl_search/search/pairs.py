"""Preference pairs: two siblings, one with a win below it and one with nothing but failures."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

from trl_search.search.tree import Node, Tree


@dataclass(frozen=True)
class Pair:
    good: Node
    bad: Node
    chosen: Node
    """The leaf of a right solution through `good`."""
    rejected: Node
    """The leaf of a wrong solution through `bad`."""

    @property
    def prefix(self) -> str:
        return self.good.text().removesuffix(self.good.step.text)

    @property
    def is_step_pair(self) -> bool:
        """One failure does not show which step was wrong. Nor is a step to blame if the other side takes it too."""
        shared = self.chosen.text().startswith(self.bad.text()) or self.rejected.text().startswith(self.good.text())
        return self.bad.losses > 1 and not shared


def has_enough(tree: Tree, caps: tuple[int, int] | None) -> bool:
    """Whether the tree has so many solutions, and so many pairs."""
    return caps is not None and len(tree.solutions) >= caps[0] and tree.pair_count >= caps[1]


def pick_pairs(tree: Tree, limit: int) -> list[Pair]:
    """The best-attested pairs. No rejected node is used twice before all are used once."""
    pairs = (Pair(good, bad, _finish(good, "wins"), _finish(bad, "losses")) for good, bad in _siblings(tree))
    # A judge may give one text both verdicts.
    return list(islice((pair for pair in pairs if pair.chosen.text().strip() != pair.rejected.text().strip()), limit))


def _siblings(tree: Tree) -> Iterator[tuple[Node, Node]]:
    """Each bad node with its best good sibling, then each with its second best, and so on."""
    rivals: dict[Node, list[Node]] = {}
    for fork in tree.forks:
        children = fork.children.values()
        good = sorted((child for child in children if child.wins), key=lambda child: (-child.score, -child.wins))
        rivals |= {child: good for child in children if child.losses and not child.wins}
    for turn in count():
        if not (pairs := [(good[turn], bad) for bad, good in rivals.items() if turn < len(good)]):
            return
        yield from sorted(pairs, key=lambda pair: (-pair[1].losses, -pair[0].score, -pair[0].wins))


def _finish(node: Node, outcome: str) -> Node:
    """The leaf reached by always taking the child with the most wins, or the most losses."""
    while node.children:
        node = max(node.children.values(), key=lambda child: getattr(child, outcome))
    return node
