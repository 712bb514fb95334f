"""Counts of problems and rollouts, for a run's statistics, its progress bar and a trainer's logs."""

from dataclasses import dataclass

from trl_search.search.tree import Rollout, Tree, Verdict


@dataclass
class Tally:
    problems: int = 0
    """Those with rollouts."""
    solved: int = 0
    rollouts: int = 0
    correct: int = 0
    truncated: int = 0
    ungraded: int = 0
    generated_tokens: int = 0
    prompt_tokens: int = 0

    def add_rollout(self, rollout: Rollout) -> None:
        self.rollouts += 1
        self.correct += rollout.verdict is Verdict.RIGHT
        self.truncated += rollout.verdict is Verdict.TRUNCATED
        self.ungraded += rollout.verdict is Verdict.UNGRADED
        self.generated_tokens += rollout.generated_tokens
        self.prompt_tokens += rollout.prompt_tokens

    def add_problem(self, tree: Tree) -> None:
        self.problems += bool(tree.rollouts)
        self.solved += tree.root.wins > 0
