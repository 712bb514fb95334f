"""Distinct right solutions, at most 8 a problem, per token at equal budgets. The first entry is the base."""

import numpy as np
import pandas as pd

from benchmarks.learning.race import race, race_arguments


def within(races: list[pd.DataFrame], budget: float) -> pd.DataFrame:
    """Each problem's totals when the budget ran out, averaged over seeds."""
    spent = [rollouts[rollouts.tokens.cumsum() <= budget] for rollouts in races]
    totals = pd.concat(spent).groupby("problem").sum() / len(races)
    return totals.assign(seconds=np.mean([rollouts.seconds.max() for rollouts in spent]))


def resampled_scores(totals: pd.DataFrame) -> np.ndarray:
    """A bootstrap over problems. Every entry gets the same draws, so that ratios are paired."""
    draws = np.random.default_rng(0).integers(len(totals), size=(2000, len(totals)))
    return 1e5 * totals.distinct.to_numpy()[draws].sum(1) / totals.tokens.to_numpy()[draws].sum(1)


def with_interval(value: float, draws: np.ndarray, digits: int) -> str:
    return "{:.{digits}f} ({:.{digits}f} to {:.{digits}f})".format(
        value, *np.percentile(draws, [2.5, 97.5]), digits=digits
    )


def print_table(races: dict[str, list[pd.DataFrame]], budget: int) -> None:
    print(f"At {budget:,} generated tokens. Counts per 100,000 of them, with 95% intervals.\n")
    print("| Entry | Distinct | Ratio | Solved | Right paths | Tokens in them | Prompt tokens | Seconds |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    first = None
    for entry, seeds in races.items():
        totals = within(seeds, budget)
        per, draws = 1e5 * totals.sum() / totals.tokens.sum(), resampled_scores(totals)
        first = first or (per.distinct, draws)
        ratio = with_interval(per.distinct / first[0], draws / first[1], 2)
        print(
            f"| `{entry}` | {with_interval(per.distinct, draws, 0)} | {ratio} | {totals.solved.sum():.0f} "
            f"| {per.right:,.0f} | {per.right_tokens:,.0f} | {per.prompt_tokens:,.0f} | {totals.seconds.max():.0f} |"
        )


def plot(races: dict[str, list[pd.DataFrame]], budget: int, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3), layout="constrained")
    panels = dict(zip(("distinct", "solved", "prompt_tokens", "seconds"), figure.subplots(1, 4), strict=True))
    budgets = np.linspace(budget / 10, budget, 19)
    for entry, seeds in races.items():
        curve = [within(seeds, spent) for spent in budgets]
        for column, panel in panels.items():
            values = [totals[column].max() if column == "seconds" else totals[column].sum() for totals in curve]
            (line,) = panel.plot(budgets / 1000, values, label=entry.partition(":")[0])
            panel.set(title=column.replace("_", " ").capitalize(), xlabel="Thousands of generated tokens")
        bands = [np.percentile(resampled_scores(each), [2.5, 97.5]) * each.tokens.sum() / 1e5 for each in curve]
        panels["distinct"].fill_between(budgets / 1000, *np.transpose(bands), color=line.get_color(), alpha=0.1)
    panels["solved"].legend(fontsize="small")
    figure.savefig(path, dpi=90)


def main():
    parser = race_arguments(__doc__)
    parser.add_argument("--plot", help="Draw the curves in this file.")
    args = parser.parse_args()
    races = {entry: [] for entry in args.entries}
    for seed in args.seeds:
        for entry in args.entries:
            races[entry].append(race(entry, seed, args))
    budget = min(args.tokens, *(rollouts.tokens.sum() for seeds in races.values() for rollouts in seeds))
    print_table(races, budget)
    if args.plot:
        plot(races, budget, args.plot)


if __name__ == "__main__":
    main()
