"""Our own strategy, for the most distinct solutions a token: start afresh, stop at the answer, and give up early."""

from collections.abc import Set
from dataclasses import dataclass
from statistics import median

from trl_search.search.pairs import has_enough
from trl_search.search.strategy import Steering, Strategy
from trl_search.search.tree import Arrival, Node, Tree

TURN = 2
"""The fewest fresh rollouts at a time."""
FIRST_TURN_TOKENS = 2048
"""Nothing is known of a problem in its first turn, so no rollout is given up. Together they may take this many."""
SLACK = 2
"""A rollout is given up at this many times the length that it should need."""


@dataclass(frozen=True)
class Adaptive(Strategy):
    max_rollouts: int = 33
    enough: tuple[int, int] | None = None
    """The numbers of solutions and pairs at which a tree stops early."""
    rescue: bool = True
    """End a rollout as soon as it has worked out the answer, before it can lose it."""
    length_limit: int = FIRST_TURN_TOKENS
    """The run's. A low one makes a wide first turn safe, and few wide turns keep the engine's batch full."""

    def ask(self, tree: Tree) -> list[Node]:
        if has_enough(tree, self.enough):
            return []
        starts = [tree.start_of(rollout) for rollout in tree.rollouts.values()]
        ends = dict.fromkeys(_ends(tree, self._closer(tree)).values())
        lost = [node for node in ends if not (node.finished or node.wins or node in starts)]
        # Ending those samples nothing, so only the fresh ones count. Turns double, up to what could all be needed.
        drawn = starts.count(tree.root)
        missing = self.enough[0] - len(tree.solutions) - len(lost) if self.enough else self.max_rollouts
        turn = min(drawn or FIRST_TURN_TOKENS // self.length_limit, missing)
        return lost + [tree.root] * min(max(TURN, turn), self.max_rollouts - drawn)

    def steer(self, tree: Tree, start: Node, number: int) -> Steering:
        if start is tree.root and self.enough and len(tree.solutions) >= self.enough[0]:
            return Steering()  # Only pairs are missing, which need failures that end.
        closer = self._closer(tree)
        limit = _patience(tree, closer) if start is tree.root else None
        return Steering(length_limit=limit, ending=closer.ending if closer else None)

    def continues_prefixes(self) -> bool:
        return True

    def _closer(self, tree: Tree) -> "Closer | None":
        closer = Closer(tree) if self.rescue else None
        return closer if closer and not closer.was_refused() else None


class Closer:
    """Knows where a solution has the answer, and ends it there with its own result in a box."""

    def __init__(self, tree: Tree):
        self.tree = tree
        last_arrivals = (next(filter(None, map(tree.arrival_at, leaf.path()[::-1])), None) for leaf in tree.solutions)
        self.spare: list[Set[object]] = [set(), *(arrival.unused for arrival in last_arrivals if arrival)]
        """Sets of the problem's numbers that a right solution did without."""

    def accepts(self, arrival: Arrival | None) -> bool:
        """A step that has the answer while a needed number is unused has probably hit it by chance."""
        return arrival is not None and any(arrival.unused <= numbers for numbers in self.spare)

    def ending(self, solution: str) -> str | None:
        if not (arrival := self.tree.arrival(solution)) or not self.accepts(arrival):
            return None
        gap = "\n\n" if "\n\n" in solution else "\n"
        return gap[len(solution) - len(solution.rstrip("\n")) :] + _box(arrival)

    def was_refused(self) -> bool:
        """A reward of the user's own may want more than a box."""
        wrong = ((leaf, self.tree.arrival_at(leaf)) for leaf in self.tree.leaves.values() if leaf.losses)
        return any(arrival and leaf.text().endswith(_box(arrival)) for leaf, arrival in wrong)


def _box(arrival: Arrival) -> str:
    return rf"\boxed{{{arrival.result}}}"


def _ends(tree: Tree, closer: Closer | None) -> dict[int, Node]:
    """For each rollout, the first step that has the answer, or else its last."""
    return {
        number: next((node for node in leaf.path() if closer and closer.accepts(tree.arrival_at(node))), leaf)
        for number, leaf in tree.leaves.items()
    }


def _patience(tree: Tree, closer: Closer | None) -> int | None:
    """Those given up count too, so the limit rises while the problem is unsolved, or most are given up."""
    lengths = [end.length for number, end in _ends(tree, closer).items() if tree.rollouts[number].parent is None]
    return round(SLACK * (median(lengths) if tree.solutions else max(lengths))) if lengths else None
