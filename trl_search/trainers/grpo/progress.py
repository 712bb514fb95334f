"""What a run's groups have shown so far, and whether it still has something to learn from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

FEWEST_DEAD_BATCHES = 16
FEWEST_UNGRADED_GROUPS = 16


@dataclass
class Progress:
    groups: int = 0
    live_groups: int = 0
    ungraded_groups: int = 0
    dead_in_a_row: int = 0
    best_reward: float = 0.0
    generated_tokens: int = 0
    trained_tokens: int = 0

    def wins(self, rewards: np.ndarray) -> np.ndarray:
        """For each group, how many rollouts count as right. `rewards` has a line a group, and NaN for no reward.

        With rewards of 0 and 1 it is their sum. In general it is the number above the group's mean or, in a group
        whose rewards are equal, all of them if that is the best reward of the run, and positive.
        """
        graded: Any = np.ma.masked_invalid(rewards)
        self.best_reward = max(self.best_reward, float(graded.filled(0).max()))
        at_best = ((graded >= self.best_reward) & (graded > 0)).filled(False)
        above_mean = (graded > graded.mean(1, keepdims=True)).filled(False)
        return np.where(differ(rewards), above_mean.sum(1), at_best.sum(1))

    def add(self, rewards: np.ndarray, live: np.ndarray) -> None:
        self.groups += len(rewards)
        self.live_groups += int(live.sum())
        self.ungraded_groups += int(np.isnan(rewards).all(1).sum())
        self.dead_in_a_row = 0 if live.any() else self.dead_in_a_row + len(rewards)

    def is_stuck(self, max_dead_groups: int, batch_groups: int) -> bool:
        if self.ungraded_groups == self.groups >= FEWEST_UNGRADED_GROUPS:
            return True
        return self.dead_in_a_row >= max(max_dead_groups, FEWEST_DEAD_BATCHES * batch_groups)

    def why_nothing_was_learnt(self, rewards: np.ndarray, cut_off_share: float) -> str:
        """`rewards` and `cut_off_share` are those of the last batch."""
        if self.ungraded_groups == self.groups:
            return (
                f"No reward gave a number for any of {self.groups} groups: all returned None. `answer_reward` does "
                "that where it cannot read the reference, so check the `answer` column."
            )
        fact = f"Nothing was learnt: in each of {self.groups} groups, all rollouts had the same reward or were masked."
        if cut_off_share > 0.5:
            return f"{fact} {cut_off_share:.0%} of the last batch were cut off. Raise `max_completion_length`."
        return (
            f"{fact} The last batch's mean was {np.ma.masked_invalid(rewards).mean():.3g}. If the problems are too "
            "hard, check the reward, and try `prefixed_share`. If they are too easy, `trl-search filter` finds others."
        )


def differ(rewards: np.ndarray) -> np.ndarray:
    """For each group, whether its rewards do."""
    return np.fmax.reduce(rewards, axis=1) > np.fmin.reduce(rewards, axis=1)
