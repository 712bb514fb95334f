"""Intervals and tests for accuracies. The problems are what is taken to be drawn at random, and not the samples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Z = 1.959964


class Estimate(NamedTuple):
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float


def wilson_estimate(mean: float, count: int) -> Estimate:
    """Exact scores of 0 and 1 vary the most, so for fractional ones the interval errs on the wide side."""
    centre, scale = mean + Z**2 / (2 * count), 1 + Z**2 / count
    spread = Z * math.sqrt(max(0.0, mean * (1 - mean)) / count + Z**2 / (4 * count**2))
    return Estimate(mean, max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale))


def paired_estimate(differences: Sequence[float]) -> Estimate:
    """The mean of the problems' differences in accuracy, with Bonett and Price's interval.

    That is the normal interval after one won and one lost problem are added, so it keeps a width when few change.
    """
    padded = np.array([*differences, 1.0, -1.0])
    centre, spread = float(padded.mean()), Z * float(padded.std()) / math.sqrt(len(padded))
    return Estimate(math.fsum(differences) / len(differences), max(-1.0, centre - spread), min(1.0, centre + spread))


def paired_p_value(differences: Sequence[int]) -> float:
    """The exact two-sided chance of a total as far from 0, if each difference were as likely to have the other sign.

    `differences` are each problem's change in right samples. With one sample a problem, this is McNemar's exact test.
    """
    gained, lost = sum(each for each in differences if each > 0), -sum(each for each in differences if each < 0)
    # The chance of each total on one side, up to the smaller of the two that were seen.
    chances = np.zeros(min(gained, lost) + 1)
    chances[0] = 1.0
    for size in filter(None, map(abs, differences)):
        chances[size:] += chances[:-size]
        chances /= 2
    return min(1.0, 2 * float(chances.sum()))
