"""Which problems GRPO should sample next: those whose rollouts are likely to differ.

The beliefs and the draw are those of MoPPS (Qu et al. 2025, arXiv 2507.04632), and screening is from SPEED-RL
(Zhang et al. 2025, arXiv 2506.09016).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

PRIOR = 0.5
"""Wins and losses that every problem starts with. Below 1, because many are solved always or never."""

DECAY = 0.5
"""What earlier rollouts still count for when a problem is sampled again, since the model has changed."""

SCREENED_FOR_A_PLACE = 3

Screen = Callable[[np.ndarray], np.ndarray]
"""Samples a few rollouts of each problem, updates the beliefs, and says for each whether the rollouts differed."""


@dataclass
class Beliefs:
    """A Beta distribution over each problem's pass rate."""

    wins: np.ndarray
    losses: np.ndarray

    @classmethod
    def new(cls, count: int) -> Self:
        return cls(np.zeros(count), np.zeros(count))

    def update(self, problems: np.ndarray, wins: np.ndarray, losses: np.ndarray) -> None:
        self.wins[problems] = DECAY * self.wins[problems] + wins
        self.losses[problems] = DECAY * self.losses[problems] + losses

    def expect_a_half(self, problems: np.ndarray) -> None:
        """For problems that have been made easier or harder, to that end."""
        self.wins[problems] = self.losses[problems] = PRIOR

    def rank(
        self, candidates: np.ndarray, places: int, rng: np.random.Generator, screen: Screen | None = None
    ) -> np.ndarray:
        """The `candidates`, with those first for which a pass rate drawn from the belief is nearest a half.

        With `screen`, a problem that was never sampled takes one of the first `places` only after a screening.
        """
        ranked = candidates[self._distances(candidates, rng).argsort()]
        unseen = self.wins[ranked] + self.losses[ranked] == 0
        if screen is None or not unseen[:places].any():
            return ranked
        screened = ranked[unseen][: SCREENED_FOR_A_PLACE * unseen[:places].sum()]
        differed = screen(screened)
        rest = np.concatenate([ranked[~unseen], screened[~differed]])
        rest = rest[self._distances(rest, rng).argsort()]
        return np.concatenate([screened[differed], rest, ranked[unseen][len(screened) :]])

    def _distances(self, problems: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return abs(rng.beta(PRIOR + self.wins[problems], PRIOR + self.losses[problems]) - 0.5)
