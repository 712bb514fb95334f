"""What a whole run is likely to take and to give, scaled up from a pilot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import stdev

from trl_search.exports.significance import Estimate, wilson_estimate
from trl_search.exports.text_table import text_table


def scale_up(values: Sequence[float], sizes: Sequence[float], total_size: float) -> Estimate:
    """The total of the pilot's `values` when its `sizes` add up to `total_size`, give or take two standard errors.

    This is the ratio estimator of a sample without replacement. It takes two problems to see a spread.
    """
    count, seen, share = len(values), sum(values), min(1.0, sum(sizes) / total_size)
    residuals = [value - seen * size / sum(sizes) for value, size in zip(values, sizes, strict=True)]
    spread = (stdev(residuals) if count > 1 else 0) * 2 * math.sqrt(count * (1 - share)) / share
    return Estimate(seen / share, max(seen, seen / share - spread), seen / share + spread)


def scale_count(seen: float, among: int, problems: Estimate) -> Estimate:
    """How many of all `problems` are like the `seen` of the pilot's. None in eight does not mean none in all."""
    shares = wilson_estimate(seen / among, among)
    return Estimate(*(seen + share * (total - among) for share, total in zip(shares, problems, strict=True)))


@dataclass(frozen=True)
class Projection:
    """What `dry_run` returns. Printing it gives a table.

    Attributes:
        problems (`int`): The problems that can be searched.
        pilot (`dict[str, float]`): The pilot's `problems`, `solved`, `rollouts`, `tokens`, `seconds` and rows.
        whole_run (`dict[str, Estimate]`): The `mean`, `low` and `high` of the same figures for the whole run.
        notes (`list[str]`): What to know before trusting them.
    """

    problems: int
    pilot: dict[str, float]
    whole_run: dict[str, Estimate]
    notes: list[str]

    def __str__(self) -> str:
        rows = [["", "pilot", "whole run", "likely range"]]
        for name, estimate in self.whole_run.items():
            seen, label = self.pilot[name], "time" if name == "seconds" else name
            if name == "seconds":
                cells = list(map(_duration, (seen, *estimate)))
            else:
                layout = "{:,.0f}".format if estimate.high - estimate.low < 1 else _rounded
                cells = [f"{seen:,.0f}", *map(layout, estimate)]
            pilot, mean, low, high = cells
            rows.append([label, pilot, mean, f"{low} to {high}" if low != high else ""])
        title = f"A dry run for {self.problems:,} problems. Nothing was kept."
        return "\n".join([title, *[text_table(rows)] * bool(self.whole_run), *self.notes])


def _rounded(number: float) -> str:
    """A pilot is good for two digits at best."""
    return f"{float(f'{number:.2g}'):,.0f}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 2 * 3600 else f"{seconds / 3600:,.1f} h"
