"""Start a problem that the model cannot solve inside a right solution, and reveal less as the model improves.

The idea is that of PrefixRL (arXiv 2601.18795). Each problem has a share of its own, as in AdaBack (arXiv 2506.18110).
"""

from math import ceil

LEAST = 0.05
"""A smaller share counts as none."""


def next_share(share: float, pass_rate: float) -> float:
    """How much of its solution a problem is shown next time, after it had `pass_rate` with `share`."""
    if pass_rate == 0:
        return (share + 1) / 2
    share *= 0.5 if pass_rate >= 0.5 else 0.9
    return share if share >= LEAST else 0.0


def reveal(steps: list[str], share: float) -> str:
    """The first `share` of `steps`, and at least one if the share is above 0."""
    return "".join(steps[: ceil(share * len(steps))])
