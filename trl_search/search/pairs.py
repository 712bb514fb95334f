"""Preference pairs: two siblings, one with a win below it and one with nothing but failures."""

from collections import Counter
from dataclasses import dataclass

from trl_search.search.tree import Node, Tree


@dataclass(frozen=True)
class Pair:
    good: Node
    bad: Node
    chosen: str
    """A whole right solution through `good`."""
    rejected: str
    """A whole wrong solution through `bad`."""
    prefix: str

    @property
    def is_step_pair(self) -> bool:
        """One failure does not show which step was wrong. Nor is a step to blame if the other side takes it too."""
        shared = self.chosen.startswith(self.bad.text()) or self.rejected.startswith(self.good.text())
        return self.bad.losses > 1 and not shared


def candidate_pairs(tree: Tree) -> list[tuple[Node, Node]]:
    return [
        (good, bad)
        for fork in tree.forks
        if fork.wins
        for bad in fork.children.values()
        if bad.losses and not bad.wins
        for good in fork.children.values()
        if good.wins
    ]


def has_enough(tree: Tree, caps: tuple[int, int] | None) -> bool:
    """Whether the tree has so many solutions, and so many pairs."""
    return caps is not None and len(tree.solutions) >= caps[0] and len(candidate_pairs(tree)) >= caps[1]


def pick_pairs(tree: Tree, limit: int) -> list[Pair]:
    """The best-attested pairs. No rejected node is used twice before all are used once."""
    candidates = sorted(candidate_pairs(tree), key=lambda pair: (-pair[1].losses, -pair[0].score, -pair[0].wins))
    uses: Counter[Node] = Counter()
    turns = []
    for _, bad in candidates:
        turns.append(uses[bad])
        uses[bad] += 1

    pairs: list[Pair] = []
    for index in sorted(range(len(candidates)), key=turns.__getitem__):
        if len(pairs) == limit:
            break
        good, bad = candidates[index]
        assert good.parent is not None
        pair = Pair(good, bad, _finish(good, "wins").text(), _finish(bad, "losses").text(), good.parent.text())
        if pair.chosen.strip() != pair.rejected.strip():  # A judge may give one text both verdicts.
            pairs.append(pair)
    return pairs


def _finish(node: Node, outcome: str) -> Node:
    """The leaf reached by always taking the child with the most wins, or the most losses."""
    while node.children:
        node = max(node.children.values(), key=lambda child: getattr(child, outcome))
    return node
