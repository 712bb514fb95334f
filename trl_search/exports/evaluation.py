"""Accuracy, pass@k and majority voting, with confidence intervals."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from trl_search.exports.shape import TEXT, Row
from trl_search.exports.significance import wilson_estimate
from trl_search.exports.tables import Tables
from trl_search.exports.text_table import text_table
from trl_search.exports.votes import majority_score
from trl_search.problems.problem import Problem
from trl_search.record.record import Record
from trl_search.record.settings import Settings
from trl_search.search.tree import Tree, Verdict


def pass_at(k: int, right: int, samples: int) -> float:
    """The chance that `k` of the samples, drawn without replacement, hold a right one."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


class Evaluation(Tables):
    """Problems with all their samples are scored. A rollout that was cut off or not graded counts as not right."""

    def __init__(self, record: Record, settings: Settings):
        super().__init__(record, settings)
        self.features["rollouts"]["answer"] = TEXT
        self._problems_by_right: Counter[int] = Counter()
        self._tokens = 0
        self._majority: float | None = 0.0 if self.options["num_samples"] > 1 else None
        """The sum of the problems' scores, as long as all of them can be voted on."""

    def rows(self, problem: Problem, tree: Tree) -> Iterator[tuple[str, Row]]:
        numbers = range(self.options["num_samples"])
        if all(number in tree.rollouts for number in numbers):
            self._problems_by_right[sum(tree.rollouts[number].verdict is Verdict.RIGHT for number in numbers)] += 1
            self._tokens += sum(tree.rollouts[number].generated_tokens for number in numbers)
            if self._majority is not None:
                score = majority_score(problem, tree, numbers)
                self._majority = None if score is None else self._majority + score
        for name, row in super().rows(problem, tree):
            yield name, row | {"answer": problem.bare_answer}

    def stats(self) -> dict[str, Any]:
        samples, count, scores = self.options["num_samples"], self._problems_by_right.total(), {}
        for k in sorted({2**power for power in range(samples.bit_length())} | {samples}) if count else ():
            mean = sum(pass_at(k, right, samples) * times for right, times in self._problems_by_right.items()) / count
            scores["accuracy" if k == 1 else f"pass@{k}"] = wilson_estimate(mean, count)._asdict()
        if count and self._majority is not None:
            scores[f"maj@{samples}"] = wilson_estimate(self._majority / count, count)._asdict()
        mean_length = self._tokens / (count * samples) if count else None
        return {"scores": scores, "scored": count, "mean_length": mean_length, "trained_on": self.settings.trained_on}


def score_lines(stats: dict[str, Any]) -> list[str]:
    scored = stats.get("scored", stats["problems"])
    lines = [
        f"{name}: {score['mean']:.1%} (95% interval {score['low']:.1%} to {score['high']:.1%}, {scored:,} problems)"
        for name, score in stats["scores"].items()
    ]
    if stats.get("mean_length"):
        lines.append(f"mean length: {stats['mean_length']:,.0f} tokens")
    if stats["unfinished"] or stats["skipped"]:
        lines.append(
            f"Not scored: {stats['unfinished']:,} problems that lack some of their samples, and {stats['skipped']:,} "
            "rows that were skipped."
        )
    if stats.get("trained_on"):
        lines.append(
            f"The model was trained on {stats['trained_on']:,} of these problems, or on near-copies of them, so the "
            "score is too high. Keep a test set out of the training data with `exclude`."
        )
    return lines


def score_table(test_sets: Mapping[str, dict[str, Any]]) -> str:
    """A line for each test set's `stats`, and their mean, in which a small set counts as much as a large one."""
    sets = test_sets.values()
    columns = [["test set", *test_sets, "mean"], ["problems", *(f"{stats['scored']:,}" for stats in sets), ""]]
    for name in dict.fromkeys(name for stats in sets for name in stats["scores"]):
        columns.append([name, *_with_mean([stats["scores"].get(name, {}).get("mean") for stats in sets], ".1%")])
    columns.append(["tokens", *_with_mean([stats["mean_length"] for stats in sets], ",.0f")])
    return text_table(list(zip(*columns, strict=True)))


def _with_mean(values: list[Any], layout: str) -> list[str]:
    mean = None if None in values else fmean(values)
    return ["-" if value is None else format(value, layout) for value in [*values, mean]]
