"""The `sft`, `dpo` and `stepwise` configs of a build."""

from collections.abc import Iterator
from typing import Any

from datasets import List

from trl_search.builder.config import SearchConfig
from trl_search.exports.shape import BOOLEAN, INTEGER, NUMBER, TEXT, Row
from trl_search.exports.tables import Tables
from trl_search.problems.problem import Problem
from trl_search.record.record import Record, Settings
from trl_search.search.pairs import Pair, pick_pairs
from trl_search.search.solutions import pick_solutions
from trl_search.search.tree import Tree


class TrainingData(Tables):
    def __init__(self, record: Record, settings: Settings, config: SearchConfig):
        super().__init__(record, settings, config)
        self._longest = 0
        counts = dict.fromkeys(["chosen_wins", "chosen_visits", "rejected_wins", "rejected_visits"], INTEGER)
        self.features = {
            "sft": {"prompt": self.shape.turns, "completion": self.shape.turns, **self.shape.common},
            "dpo": {
                **dict.fromkeys(["prompt", "chosen", "rejected"], self.shape.turns),
                **dict.fromkeys(["prefix", "chosen_step", "rejected_step"], TEXT),
                **counts,
                **self.shape.common,
            },
            "stepwise": {
                "prompt": TEXT,
                "completions": List(TEXT),
                "labels": List(BOOLEAN),
                "values": List(NUMBER),
                **self.shape.common,
            },
            **self.features,
        }

    def rows(self, problem: Problem, tree: Tree) -> Iterator[tuple[str, Row]]:
        if not tree.rollouts:
            return
        shared = self.shape.shared(problem)
        for leaf in pick_solutions(tree, self.config.max_solutions):
            yield "sft", shared | {"completion": self.shape.reply(leaf.text())}
        for pair in pick_pairs(tree, self.config.max_pairs):
            yield "dpo", shared | self._pair(pair)
        for leaf in dict.fromkeys(tree.leaves.values()):
            if (leaf.wins or leaf.losses) and (steps := [node for node in leaf.path() if node.step.text]):
                row = {
                    "prompt": problem.text,
                    "completions": [node.step.text for node in steps],
                    "labels": [node.wins > 0 for node in steps],
                    "values": [node.wins / (node.wins + node.losses) for node in steps],
                }
                yield "stepwise", shared | row
        prompt = next(iter(tree.rollouts.values())).prompt_tokens
        for number, rollout in tree.rollouts.items():
            if rollout.reward is not None:  # A chat-only API gives no ids, only their number.
                self._longest = max(self._longest, prompt + max(tree.leaves[number].length, rollout.generated_tokens))
        yield from super().rows(problem, tree)

    def stats(self) -> dict[str, Any]:
        return {"longest_row_tokens": self._longest, "row_format": self.row_format}

    def _pair(self, pair: Pair) -> Row:
        is_step_pair = pair.is_step_pair
        return {
            "chosen": self.shape.reply(pair.chosen),
            "rejected": self.shape.reply(pair.rejected),
            "prefix": pair.prefix,
            "chosen_step": pair.good.step.text if is_step_pair else None,
            "rejected_step": pair.bad.step.text if is_step_pair else None,
            "chosen_wins": pair.good.wins,
            "chosen_visits": pair.good.visits,
            "rejected_wins": pair.bad.wins,
            "rejected_visits": pair.bad.visits,
        }
