"""One process's sampling for an AdaSTaR iteration: try problems in order until there are enough examples."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

from trl_search.problems.problem import Problem
from trl_search.problems.store import ProblemSet
from trl_search.rewards.rewards import Rewards
from trl_search.sampling.loop import Search, run_searches
from trl_search.sampling.policy import Policy
from trl_search.search.retry import Retry
from trl_search.search.tally import Tally
from trl_search.search.tree import Verdict

SPARE = 0.04
"""Examples to start beyond the need. Without any, the last few would be sampled one after another."""


@dataclass
class Example:
    problem: int
    text: str
    ids: list[int]
    length: int
    """With its prompt, and without its ending."""
    ending: str | None = None
    """The token that ended it, if one did."""
    given: int = 0
    """How many of its first tokens are from a worked solution."""


@dataclass
class Collected(Tally):
    """From the shortest run of problems that gave enough, so it does not depend on which rollouts came back first."""

    win_rates: dict[int, float] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """Why problems could not be sampled."""
    started_inside: dict[int, bool] = field(default_factory=dict)
    """For each problem that was tried from inside its worked solution, whether that try was right."""
    too_long: int = 0
    flawed: int = 0
    surplus_tokens: int = 0
    """Generated for problems that turned out not to be needed."""

    def add_search(self, index: int, search: Search, strategy: Retry, max_length: float) -> None:
        tree, prompt_length = search.tree, len(search.prompt.ids) if search.prompt else 0
        self.add_problem(tree)
        self.win_rates[index] = tree.root.wins / max(1, len(tree.rollouts))
        self.failures += [search.failure] if search.failure else []
        for number, rollout in tree.rollouts.items():
            self.add_rollout(rollout)
            leaf, is_right = tree.leaves[number], rollout.verdict is Verdict.RIGHT
            if given := len(strategy.steer(tree, tree.root, number).opening):
                self.started_inside[index] = is_right
            if is_right and leaf.flaw:
                self.flawed += 1
            elif is_right and (length := prompt_length + leaf.length) < max_length:
                self.examples.append(Example(index, leaf.text(), leaf.ids(), length, rollout.ending, given))
            elif is_right:
                self.too_long += 1

    def add(self, other: Collected) -> None:
        for name, value in vars(other).items():
            if isinstance(value, dict):
                vars(self)[name] |= value
            else:
                vars(self)[name] += value

    def metrics(self) -> dict[str, float]:
        return {
            "alpha": self.solved / len(self.win_rates),
            "problems_tried": len(self.win_rates),
            "examples_kept": len(self.examples),
            "examples_too_long": self.too_long,
            "examples_flawed": self.flawed,
            "examples_started_inside": sum(example.given > 0 for example in self.examples),
            "truncated_share": self.truncated / max(1, self.rollouts),
            "generated_tokens": self.generated_tokens,
            "surplus_tokens": self.surplus_tokens,
        }

    def why_empty(self, iterations: int) -> str:
        if not self.rollouts:
            return f"no problem could be sampled. Of the first, {self.failures[0]}."
        return (
            f"{iterations} iterations in a row kept no example. In the last, of {self.rollouts} tries at "
            f"{len(self.win_rates)} problems, {self.truncated} were cut off by `max_completion_length`, "
            f"{self.ungraded} were not graded, {self.flawed} were right but flawed, and {self.too_long} were right "
            "but longer than `max_length`. Raise those limits, check the references, or try `few_shot_examples`, "
            "`rationalize`, `start_inside_solutions` or easier problems."
        )


def collect(
    problems: ProblemSet,
    order: Iterable[int],
    strategy: Retry,
    policy: Policy,
    rewards: Rewards,
    needed: float,
    max_length: float,
    opening: Callable[[int, Problem, Policy], list[int]] | None = None,
) -> Collected:
    """`max_length` is the most tokens that an example may have. `opening` gives the start of a problem's last try."""
    openings: dict[str, list[int]] = {}
    strategy = replace(strategy, openings=openings)
    started: dict[str, int] = {}
    results: dict[int, Collected] = {}
    kept, tries = 0, 0

    def start() -> Iterator[Problem]:
        for index in order:
            problem = problems[index]
            started[problem.id] = int(index)
            if opening:
                openings[problem.id] = opening(int(index), problem, policy)
            yield problem

    def may_start(open_searches: Collection[Search]) -> bool:
        """Only while the problems in flight, with some luck, would not give much more than the rest."""
        failed = sum(len(search.tree.rollouts) for search in open_searches)
        rate = (kept + 8) / (tries + failed + 8)  # Hopeful at first: starting too few can be mended later.
        expected = sum(strategy.expected_examples(search.tree, rate) for search in open_searches)
        return kept < needed and kept + expected + math.sqrt(expected * (1 - rate)) < needed * (1 + SPARE)

    with closing(run_searches(start(), strategy, policy, rewards, may_start=may_start)) as searches:
        for search in searches:
            index = started[search.problem.id]
            result = results[index] = Collected()
            result.add_search(index, search, strategy, max_length)
            kept += len(result.examples)
            tries += result.rollouts

    total = Collected()
    for index in started.values():
        result = results[index]
        if len(total.examples) >= needed:
            tokens = result.generated_tokens
            result = Collected(generated_tokens=tokens, prompt_tokens=result.prompt_tokens, surplus_tokens=tokens)
        total.add(result)
    return total
