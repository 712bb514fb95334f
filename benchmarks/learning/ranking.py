"""How well a filter's `iterations` rank problems by the pass rate that a separate `eval` run measured."""

import argparse

from trl_search import SearchRun


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filtered", help="The folder of a filter run.")
    parser.add_argument("evaluated", help="The folder of an eval run on the same problems, with another seed.")
    args = parser.parse_args()

    rollouts = SearchRun(args.evaluated).rollouts.select_columns(["problem_id", "correct"]).to_pandas().dropna()
    rates = rollouts.astype({"correct": float}).groupby("problem_id")["correct"].mean()
    scored = SearchRun(args.filtered).scored.select_columns(["problem_id", "iterations", "selected"]).to_pandas()
    both = scored.dropna().join(rates, on="problem_id", how="inner")
    ranks = both[["iterations", "correct"]].rank()
    print(f"{len(both)} problems. Spearman correlation with the pass rate: {ranks.corr().iloc[0, 1]:.2f}")
    print(both.groupby("selected")["correct"].agg(problems="count", pass_rate="mean").round(3))


if __name__ == "__main__":
    main()
