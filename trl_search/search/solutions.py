"""Which of a tree's solutions become SFT rows."""

import heapq
from collections import Counter

from trl_search.search.distinct import DistinctSolutions
from trl_search.search.tree import Node, Tree

NEAR_COPY, OVER_THE_CAP = "near_copy", "over_the_cap"


def pick_solutions(tree: Tree, limit: int, left_out: Counter[str] | None = None) -> list[Node]:
    """Distinct solutions with no flaw. Those in the format that the prompt asks for come first.

    `left_out` counts the other right rollouts, by reason.
    """
    uses: Counter[Node] = Counter()
    picked: list[Node] = []
    groups = _by_format(tree)
    for solutions in groups:
        picked += _spread(solutions, limit - len(picked), uses)
    if left_out is not None:
        distinct = sum(map(len, groups))
        left_out += Counter({NEAR_COPY: tree.root.sound_wins - distinct, OVER_THE_CAP: distinct - len(picked)})
        for leaf in dict.fromkeys(tree.leaves.values()):
            if leaf.flaw:
                left_out[leaf.flaw] += leaf.wins
    return picked


def _by_format(tree: Tree) -> list[list[Node]]:
    """The distinct solutions that follow it, and the others. Of two near-copies, one that follows it is kept."""
    if not (quality := tree.quality):
        return [tree.solutions]
    groups: dict[bool, list[Node]] = {True: [], False: []}
    for leaf in dict.fromkeys(tree.leaves.values()):
        if leaf.sound_wins:
            groups[quality.follows_format(leaf.text())].append(leaf)
    if not all(groups.values()):
        return [tree.solutions]
    distinct = DistinctSolutions()
    return [[leaf for leaf in leaves if distinct.add(leaf.tokens())] for leaves in groups.values()]


def _spread(solutions: list[Node], limit: int, uses: Counter[Node]) -> list[Node]:
    """Over branches: each is the one that shares the fewest steps with those picked before it, then the shortest."""
    if len(solutions) <= limit:
        uses.update(node for leaf in solutions for node in leaf.path())
        return solutions
    picked: list[Node] = []
    # What a solution shares only ever grows, so one that is still as good as when it was queued is the best.
    queue = sorted((0, leaf.length or len(leaf.text()), place) for place, leaf in enumerate(solutions))
    while len(picked) < limit:
        queued, length, place = heapq.heappop(queue)
        path = solutions[place].path()
        if (shared := sum(uses[node] for node in path)) > queued:
            heapq.heappush(queue, (shared, length, place))
        else:
            picked.append(path[-1])
            uses.update(path)
    return picked
