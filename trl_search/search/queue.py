"""AdaSTaR's priority queue (Koh et al. 2025, arXiv 2505.16322): which problems to try next."""

from collections.abc import Callable, Sequence

import numpy as np

Curriculum = Callable[[int, int], int]
"""From the numbers of problems tried and solved, how many of the tried ones move to the back of the queue."""


def alpha_squared(tried: int, solved: int) -> int:
    """`floor(tried * alpha^2)`, in integers, because floating point loses one now and then."""
    return solved * solved // tried


def no_curriculum(tried: int, solved: int) -> int:
    return tried


class ProblemQueue:
    """Problems by `(last, win_rate)`: the longest unseen first, and then the hardest. `ties` settles the rest."""

    def __init__(self, ties: Sequence[int] | np.ndarray):
        self.ties = np.asarray(ties)
        self.last = np.zeros(len(self.ties), np.int32)
        self.win_rate = np.zeros(len(self.ties))
        self.order = np.argsort(self.ties)

    def update(self, iteration: int, win_rates: dict[int, float], curriculum: Curriculum = alpha_squared) -> None:
        """Record an iteration's tried problems. Those that the curriculum leaves out keep their place, and lead."""
        is_tried = np.zeros(len(self.order), bool)
        is_tried[list(win_rates)] = True
        places = np.flatnonzero(is_tried[self.order])
        places = places[: max(0, curriculum(len(places), sum(rate > 0 for rate in win_rates.values())))]
        moved = self.order[places]
        self.last[moved] = iteration
        self.win_rate[moved] = [win_rates[problem] for problem in moved]
        # They now have the latest `last`, so only they need sorting.
        moved = moved[np.lexsort((self.ties[moved], self.win_rate[moved]))]
        self.order = np.concatenate([np.delete(self.order, places), moved])
