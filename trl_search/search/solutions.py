"""Which of a tree's solutions become SFT rows."""

from collections import Counter

from trl_search.search.tree import Node, Tree


def pick_solutions(tree: Tree, limit: int) -> list[Node]:
    """Distinct solutions, spread over branches: each is the one that shares least with those picked before it."""
    if len(tree.solutions) <= limit:
        return tree.solutions
    paths = {leaf: leaf.path() for leaf in tree.solutions}
    uses: Counter[Node] = Counter()
    picked: list[Node] = []
    while len(picked) < limit:
        picked.append(min(paths, key=lambda leaf: sum(uses[node] for node in paths[leaf])))
        uses.update(paths.pop(picked[-1]))
    return picked
