"""The results of a race. `curves` has each entry's seeds, and the first entry is the baseline."""

import math

import numpy as np

from benchmarks.learning.costs import Point, cost_to_reach, geometric_mean, mean

Curves = dict[str, list[list[Point]]]


def costs(curves: Curves, goal: float) -> str:
    """A ratio is over the seeds on which both entries arrived."""
    lines = ["| Entry | Arrived | Best accuracy | FLOPs | Share of the first's | Seconds | Share of the first's |"]
    lines.append("|---|---:|---:|---:|---:|---:|---:|")
    first = next(iter(curves.values()))
    for entry, seeds in curves.items():
        best = [max(point.accuracy for point in points[1:]) for points in seeds]
        cells = [f"`{entry}`", f"{sum(each >= goal for each in best)} of {len(best)}", f"{np.mean(best):.1%}"]
        for unit in ("flops", "seconds"):
            own, theirs = ([cost_to_reach(goal, points, unit) for points in runs] for runs in (seeds, first))
            arrived = list(filter(math.isfinite, own))
            ratios = [ours / other for ours, other in zip(own, theirs, strict=True) if max(ours, other) < math.inf]
            cells.append(f"{geometric_mean(arrived).mean:.3g}" if arrived else "")
            cells.append(str(geometric_mean(ratios)) if ratios else "")
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def endings(curves: Curves) -> str:
    """Where the runs ended, which compares entries that had one budget each."""
    lines = ["| Entry | Accuracy | Points over the start | Over the first | Cut off | FLOPs | Share of the first's |"]
    lines.append("|---|---:|---:|---:|---:|---:|---:|")
    first = next(iter(curves.values()))
    for entry, seeds in curves.items():
        ends = [points[-1] for points in seeds]
        pairs = [(ours, theirs[-1]) for ours, theirs in zip(ends, first, strict=True)]
        cells = [
            f"`{entry}`",
            ", ".join(f"{end.accuracy:.1%}" for end in ends),
            str(mean([100 * (points[-1].accuracy - points[0].accuracy) for points in seeds])),
            str(mean([100 * (ours.accuracy - theirs.accuracy) for ours, theirs in pairs])),
            f"{np.mean([end.cut_off for end in ends]):.1%}",
            f"{geometric_mean([end.flops for end in ends]).mean:.3g}",
            str(geometric_mean([ours.flops / theirs.flops for ours, theirs in pairs])),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
