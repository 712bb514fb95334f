"""One process's sampling for an AdaSTaR iteration: try problems in order until there are enough examples."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from trl_search.problems.problem import Problem
from trl_search.sampling.loop import Search, SearchLoop
from trl_search.search.retry import Retry
from trl_search.search.tree import Verdict
from trl_search.trainers.problem_set import ProblemSet

SPARE = 0.04
"""Examples to start beyond the need. Without any, the last few would be sampled one after another."""


@dataclass
class Example:
    problem: int
    text: str
    ids: list[int]
    length: int
    """With its prompt."""


@dataclass
class Harvest:
    """From the shortest run of problems that gave enough, so it does not depend on which rollouts came back first."""

    win_rates: dict[int, float] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """Why problems could not be sampled."""
    too_long: int = 0
    rollouts: int = 0
    truncated: int = 0
    ungraded: int = 0
    generated_tokens: int = 0
    prompt_tokens: int = 0
    surplus_tokens: int = 0
    """Generated for problems that turned out not to be needed."""

    def add(self, other: "Harvest") -> None:
        for name, value in vars(other).items():
            if isinstance(value, dict):
                self.win_rates |= value
            else:
                vars(self)[name] += value

    def metrics(self) -> dict[str, float]:
        return {
            "alpha": sum(rate > 0 for rate in self.win_rates.values()) / len(self.win_rates),
            "problems_tried": len(self.win_rates),
            "examples_kept": len(self.examples),
            "examples_too_long": self.too_long,
            "truncated_share": self.truncated / self.rollouts,
            "generated_tokens": self.generated_tokens,
            "surplus_tokens": self.surplus_tokens,
        }

    def why_empty(self, iterations: int) -> str:
        if not self.rollouts:
            return f"no problem could be sampled. Of the first, {self.failures[0]}."
        return (
            f"{iterations} iterations in a row kept no example. In the last, of {self.rollouts} tries at "
            f"{len(self.win_rates)} problems, {self.truncated} were cut off by `max_completion_length`, "
            f"{self.ungraded} were not graded, and {self.too_long} were right but longer than `max_length`. Raise "
            "those limits, check the references, or try `few_shot_examples`, `rationalize` or easier problems."
        )


def collect(loop: SearchLoop, problems: ProblemSet, order: Iterable[int], needed: float, room: float) -> Harvest:
    """`room` is the most tokens that an example may have."""
    strategy = loop.strategy
    assert isinstance(strategy, Retry)
    started: dict[str, int] = {}
    results: dict[int, Harvest] = {}
    kept, tries = 0, 0

    def start() -> Iterator[Problem]:
        for index in order:
            problem = problems[index]
            started[problem.id] = int(index)
            yield problem

    def may_start() -> bool:
        """Only while the problems in flight, with some luck, would not give much more than the rest."""
        failed = sum(len(search.tree.rollouts) for search in loop.open)
        rate = (kept + 8) / (tries + failed + 8)  # Hopeful at first: starting too few can be mended later.
        expected = sum(strategy.expected_examples(search.tree, rate) for search in loop.open)
        return kept < needed and kept + expected + math.sqrt(expected * (1 - rate)) < needed * (1 + SPARE)

    with closing(loop.run(start(), may_start)) as searches:
        for search in searches:
            index = started[search.problem.id]
            results[index] = _harvest(index, search, room)
            kept += len(results[index].examples)
            tries += results[index].rollouts

    total = Harvest()
    for index in started.values():
        result = results[index]
        if len(total.examples) >= needed:
            tokens = result.generated_tokens
            result = Harvest(generated_tokens=tokens, prompt_tokens=result.prompt_tokens, surplus_tokens=tokens)
        total.add(result)
    return total


def _harvest(index: int, search: Search, room: float) -> Harvest:
    tree, rollouts = search.tree, search.tree.rollouts.values()
    right = [tree.leaves[rollout.number] for rollout in rollouts if rollout.verdict is Verdict.RIGHT]
    prompt_length = len(search.prompt.ids) if search.prompt else 0
    examples = [Example(index, leaf.text(), ids := leaf.ids(), prompt_length + len(ids)) for leaf in right]
    fitting = [example for example in examples if example.length <= room]
    return Harvest(
        win_rates={index: len(right) / max(1, len(rollouts))},
        examples=fitting,
        failures=[search.failure] if search.failure else [],
        too_long=len(examples) - len(fitting),
        rollouts=len(rollouts),
        truncated=sum(rollout.verdict is Verdict.TRUNCATED for rollout in rollouts),
        ungraded=sum(rollout.verdict is Verdict.UNGRADED for rollout in rollouts),
        generated_tokens=sum(rollout.generated_tokens for rollout in rollouts),
        prompt_tokens=sum(rollout.prompt_tokens for rollout in rollouts),
    )
