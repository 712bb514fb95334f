from trl_search.search.tree import Rollout, Step, Tree, Verdict

_VERDICTS = {"+": Verdict.RIGHT, "-": Verdict.WRONG, "~": Verdict.TRUNCATED, "?": Verdict.UNGRADED}


def grow(tree, start, names, outcome):
    """Add a rollout whose steps are the words of `names`, each ten tokens long."""
    steps = [Step(f"{name} ", [hash((name, place)) for place in range(10)]) for name in names.split()]
    tree.add(
        Rollout(
            len(tree.rollouts), start.origin, start.depth, steps, _VERDICTS[outcome], generated_tokens=10 * len(steps)
        )
    )


def tree_of(*paths, chance=0.0):
    """From whole paths such as "A A1 end+", which end in their outcome."""
    tree = Tree(chance=chance)
    for path in paths:
        grow(tree, tree.root, path[:-1], path[-1])
    return tree


def node(tree, *names):
    found = tree.root
    for name in names:
        (found,) = (child for child in found.children.values() if child.step.text == f"{name} ")
    return found
