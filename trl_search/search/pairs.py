"""Preference pairs: two siblings, one with a sound win below it and one with nothing but failures."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from operator import attrgetter

from trl_search.search.tree import Node, Tree, Verdict

NO_SOUND_RIVAL, FORMAT_DIFFERS = "flawed_chosen_side", "format_differs"


@dataclass(frozen=True)
class Pair:
    good: Node
    bad: Node
    chosen: Node
    """The leaf of a right solution through `good`."""
    rejected: Node
    """The leaf of a wrong solution through `bad`, or of a loop."""

    @property
    def prefix(self) -> str:
        return self.good.text().removesuffix(self.good.step.text)

    @property
    def is_cut_off(self) -> bool:
        """Whether the rejected side is a loop that never ended."""
        return not self.rejected.losses

    @property
    def is_step_pair(self) -> bool:
        """One failure does not show which step was wrong. Nor is a step to blame if the other side takes it too."""
        if self.bad.losses <= 1:
            return False
        chosen, rejected = _words(self.chosen), _words(self.rejected)
        return not (chosen.startswith(_words(self.bad)) or rejected.startswith(_words(self.good)))


def has_enough(tree: Tree, caps: tuple[int, int] | None) -> bool:
    """Whether the tree has so many solutions, and so many pairs."""
    return caps is not None and len(tree.solutions) >= caps[0] and tree.pair_count >= caps[1]


def pick_pairs(tree: Tree, limit: int, left_out: Counter[str] | None = None) -> list[Pair]:
    """The best-attested pairs. No rejected node is used twice before all are used once.

    `left_out` counts, by reason, the failed branches that have a right sibling and yet give no pair.
    """
    if not limit:
        return []
    left_out = Counter() if left_out is None else left_out
    rivals = [each for fork in tree.forks if fork.wins for each in _rivals(tree, fork, left_out)]
    # A judge may give one text both verdicts.
    return list(islice((pair for pair in _in_turns(rivals) if _words(pair.chosen) != _words(pair.rejected)), limit))


Side = tuple[Node, Node]
"""A child of a fork, and the leaf that ends its solution."""


def _rivals(tree: Tree, fork: Node, left_out: Counter[str]) -> Iterator[tuple[Side, list[Side]]]:
    """Each bad child with its good siblings, the best first, whose solutions look the same as its own."""
    children = fork.children.values()
    failed = [(child, ends) for child in children if not child.wins and (ends := _failures(tree, child))]
    good: dict[Hashable, list[Side]] = defaultdict(list)
    for child in sorted(children, key=lambda child: (-child.score, -child.wins)) if failed else ():
        for look, leaf in _by_look(tree, _leaves(child, "sound_wins")).items():
            good[look].append((child, leaf))
    for bad, ends in failed:
        rejected = _by_look(tree, [leaf for leaf in ends if leaf.losses])
        if shared := [look for look in rejected if look in good]:
            yield (bad, rejected[shared[0]]), good[shared[0]]
        elif good and not ends[-1].losses:  # A loop has no final answer to look like anything.
            yield (bad, ends[-1]), max(good.values(), key=len)
        else:
            left_out[FORMAT_DIFFERS if good else NO_SOUND_RIVAL] += 1


def _in_turns(rivals: list[tuple[Side, list[Side]]]) -> Iterator[Pair]:
    """Each bad node with its best good sibling, then each with its second best, and so on."""
    for turn in count():
        if not (rivals := [(bad, good) for bad, good in rivals if turn < len(good)]):
            return
        pairs = (Pair(good[turn][0], bad, good[turn][1], rejected) for (bad, rejected), good in rivals)
        yield from sorted(pairs, key=lambda pair: (-pair.bad.losses, -pair.good.score, -pair.good.wins))


def _failures(tree: Tree, node: Node) -> list[Node]:
    """The leaves below a node that can be a rejected side: the wrong ones, and then any loops."""
    ends = _leaves(node, "losses")
    if tree.quality and tree.rules.reject_loops:
        ungraded = (leaf for leaf in _leaves(node, "visits") if not leaf.losses and leaf.origin is not None)
        cut_off = (leaf for leaf in ungraded if tree.rollouts[leaf.origin or 0].verdict is Verdict.TRUNCATED)
        ends += [leaf for leaf in cut_off if tree.quality.loops(leaf.text())]
    return ends


def _leaves(node: Node, outcome: str) -> list[Node]:
    """Those below a node that have this outcome. The first is reached by always taking the child that has it most."""
    times = attrgetter(outcome)
    leaves, waiting = [], [node] if times(node) else []
    while waiting:
        if not (node := waiting.pop()).children:
            leaves.append(node)
        waiting += sorted(filter(times, node.children.values()), key=times, reverse=True)[::-1]
    return leaves


def _by_look(tree: Tree, leaves: list[Node]) -> dict[Hashable, Node]:
    """The first leaf with each look, so that no pair's format tells which side is the chosen one."""
    if not tree.quality or tree.rules.keep_flawed:
        return {None: leaves[0]} if leaves else {}
    found: dict[Hashable, Node] = {}
    for leaf in leaves:
        found.setdefault(tree.quality.look(leaf.text()), leaf)
    return found


def _words(node: Node) -> str:
    """The text up to its end, without whitespace."""
    return "".join(node.text().split())
