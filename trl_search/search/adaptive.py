"""Our own strategy, for the most distinct solutions a token: start afresh, give up early, and rescue lost answers."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import median

from trl_search.search.pairs import has_enough
from trl_search.search.strategy import Steering, Strategy
from trl_search.search.tree import Node, Tree, Verdict

TURN = 2
"""Fresh rollouts at a time."""
SLACK = 1.5
"""A rollout is given up at this many times the length that it should need."""
CONCLUSIONS = 2
"""Tries at concluding from one step."""

_CLOSING_WORDS = re.compile(r"[^\d\\:：]{1,24}[:：]|[^\d\\ ]{1,12}(?: [^\d\\ ]{1,12}\b){0,3}")


@dataclass(frozen=True)
class Adaptive(Strategy):
    max_rollouts: int = 33
    enough: tuple[int, int] | None = None
    """The numbers of solutions and pairs at which a tree stops early."""
    rescue: bool = True
    """Ask a rollout that worked out the answer, and then lost it, to conclude from there."""

    def ask(self, tree: Tree) -> list[Node]:
        left = self.max_rollouts - len(tree.rollouts)
        if left <= 0 or has_enough(tree, self.enough):
            return []
        arrivals = dict.fromkeys(self._arrival(tree, leaf) for leaf in tree.leaves.values())
        lost = [node for node in arrivals if not (node.finished or node.wins) and node.visits <= CONCLUSIONS]
        return [*lost, *[tree.root] * TURN][:left]

    def steer(self, tree: Tree, start: Node, number: int) -> Steering:
        if start is not tree.root:
            space = "" if start.step.text[-1:].isspace() else " "
            return Steering(lead_in=space + closing_words(tree), length_limit=round(SLACK * start.length))
        if not tree.rollouts or (self.enough and len(tree.solutions) >= self.enough[0]):
            return Steering()  # Nothing is known yet, or only pairs are missing, which need failures that end.
        # Those given up count too, so the limit rises while the problem is unsolved, or most are given up.
        fresh = (leaf for number, leaf in tree.leaves.items() if tree.rollouts[number].parent is None)
        lengths = [self._arrival(tree, leaf).length for leaf in fresh]
        return Steering(length_limit=round(SLACK * (median(lengths) if tree.solutions else max(lengths))))

    def continues_prefixes(self) -> bool:
        return True

    def _arrival(self, tree: Tree, leaf: Node) -> Node:
        """The first step on the way to `leaf` that works out the right answer, or else `leaf`."""
        return next(filter(tree.arrives, leaf.path()), leaf) if self.rescue else leaf


def closing_words(tree: Tree) -> str:
    """How the model most often begins its last line in this tree, such as "Final answer:". They hold no number."""
    ended = (tree.leaves[number] for number, each in tree.rollouts.items() if each.verdict is not Verdict.TRUNCATED)
    last_lines = (leaf.step.text.strip().rpartition("\n")[2] for leaf in ended)
    counts = Counter(match[0] for line in last_lines if (match := _CLOSING_WORDS.match(line)))
    return max(counts, key=lambda words: (words[-1] in ":：", counts[words]), default="")
