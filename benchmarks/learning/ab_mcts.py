"""AB-MCTS (Inoue et al. 2025, arXiv 2503.04412) from the `treequest` package, as a strategy.

Its aim is one good answer, and not many different ones. Its nodes are whole solutions, and it chooses between a new
solution and a revision of one. So that it has the others' prompt, a revision redoes a solution from a random step.
"""

import random

import treequest

from trl_search.search.strategy import Strategy
from trl_search.search.tree import Verdict


class ABMCTS(Strategy):
    def __init__(self, max_rollouts: int, enough_solutions: int):
        self.max_rollouts, self.enough_solutions = max_rollouts, enough_solutions
        self._algorithm, self._searches = treequest.ABMCTSA(dist_type="beta"), {}

    def ask(self, tree):
        state, trials = self._searches.get(tree.problem_id) or (self._algorithm.init_tree(), [])
        for number, trial in enumerate(trials, len(tree.rollouts) - len(trials)):
            score = float(tree.rollouts[number].verdict is Verdict.RIGHT)
            state = self._algorithm.tell(state, trial.trial_id, (number, score))
        if len(tree.rollouts) >= self.max_rollouts or len(tree.solutions) >= self.enough_solutions:
            return []
        _, trials = self._searches[tree.problem_id] = self._algorithm.ask_batch(state, 2, ["sample"])
        return [self._start(tree, trial.parent_state) for trial in trials]

    def continues_prefixes(self):
        return True

    @staticmethod
    def _start(tree, revised: int | None):
        return tree.root if revised is None else random.choice(tree.leaves[revised].path()[:-1] or [tree.root])
