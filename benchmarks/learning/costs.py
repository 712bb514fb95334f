"""The score: what it costs to reach an accuracy, and the ratio of two entries' costs over paired seeds."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import stats


class Point(NamedTuple):
    flops: float
    seconds: float
    accuracy: float
    cut_off: float = 0.0
    """The share of the test's solutions that reached the length limit."""


class Interval(NamedTuple):
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + (f" ({self.low:.2f} to {self.high:.2f})" if math.isfinite(self.high) else "")


def cost_to_reach(target: float, curve: Sequence[Point], unit: str) -> float:
    """Where the curve first crosses the target, between its two nearest points. Infinite if it never does."""
    for before, after in pairwise(curve):
        if after.accuracy >= target:
            share = (target - before.accuracy) / (after.accuracy - before.accuracy)
            return (1 - share) * getattr(before, unit) + share * getattr(after, unit)
    return math.inf


def mean(values: Sequence[float]) -> Interval:
    """With its 95% interval."""
    middle = float(np.mean(values))
    half = float(stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)) if len(values) > 1 else math.inf
    return Interval(middle, middle - half, middle + half)


def geometric_mean(values: Sequence[float]) -> Interval:
    """With its 95% interval. Of ratios on paired seeds, this is a paired t-test on the logarithms of the costs."""
    return Interval(*map(math.exp, mean(np.log(values))))
