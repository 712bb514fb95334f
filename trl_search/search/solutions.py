"""Which of a tree's solutions become SFT rows."""

import heapq
from collections import Counter

from trl_search.search.tree import Node, Tree


def pick_solutions(tree: Tree, limit: int) -> list[Node]:
    """Distinct solutions, spread over branches: each is the one that shares least with those picked before it."""
    if len(tree.solutions) <= limit:
        return tree.solutions
    uses: Counter[Node] = Counter()
    picked: list[Node] = []
    # What a solution shares only ever grows, so one that is still as good as when it was queued is the best.
    queue = [(0, place) for place in range(len(tree.solutions))]
    while len(picked) < limit:
        queued, place = heapq.heappop(queue)
        path = tree.solutions[place].path()
        if (shared := sum(uses[node] for node in path)) > queued:
            heapq.heappush(queue, (shared, place))
        else:
            picked.append(path[-1])
            uses.update(path)
    return picked
