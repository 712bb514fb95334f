"""The `sft`, `dpo` and `stepwise` configs of a build."""

from collections.abc import Iterator
from typing import Any

from datasets import List

from trl_search.engines.templates import ChatTemplate
from trl_search.exports.replies import Replies
from trl_search.exports.shape import BOOLEAN, INTEGER, NUMBER, TEXT, Row, RowShape
from trl_search.exports.tables import Tables
from trl_search.problems.problem import Problem
from trl_search.record.record import Record
from trl_search.record.settings import Settings
from trl_search.search.pairs import Pair, pick_pairs
from trl_search.search.solutions import pick_solutions
from trl_search.search.tree import Tree, Verdict


class TrainingData(Tables):
    """`rendered` rows bring a chat template of their own."""

    def __init__(self, record: Record, settings: Settings, rendered: bool = False):
        super().__init__(record, settings)
        self._longest = 0
        template, self._training = settings.chat_template(), self.shape
        if settings.student:
            template = ChatTemplate(**settings.student["template"])
            self._training = RowShape(template.source is None, settings.has_images, settings.has_tools, None)
        plain = template is not None and template.source is None
        self._format = "plain" if plain else "rendered" if rendered else "conversational"
        if self.options["keep_conversational"] and not plain and not settings.student:
            template = None
        self._replies = Replies(self._training, template, own=not settings.student, rendered=rendered)
        counts = dict.fromkeys(["chosen_wins", "chosen_visits", "rejected_wins", "rejected_visits"], INTEGER)
        self.features = {
            "sft": self._replies.features("completion"),
            "dpo": {
                **self._replies.features("chosen", "rejected"),
                **dict.fromkeys(["prefix", "chosen_step", "rejected_step"], TEXT),
                **counts,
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
        training, shared = self._training.shared(problem), self.shape.shared(problem)
        for leaf in pick_solutions(tree, self.options["max_solutions"]):
            yield "sft", training | self._replies.row(problem, tree, completion=leaf)
        for pair in pick_pairs(tree, self.options["max_pairs"]):
            sides = self._replies.row(problem, tree, chosen=pair.chosen, rejected=pair.rejected)
            yield "dpo", training | sides | _fork(pair)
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
            if rollout.verdict is not Verdict.TRUNCATED:  # A chat-only API gives no ids, only their number.
                self._longest = max(self._longest, prompt + max(tree.leaves[number].length, rollout.generated_tokens))
        yield from super().rows(problem, tree)

    def stats(self) -> dict[str, Any]:
        return {"longest_row_tokens": self._longest, "row_format": self._format}


def _fork(pair: Pair) -> Row:
    is_step_pair = pair.is_step_pair
    return {
        "prefix": pair.prefix,
        "chosen_step": pair.good.step.text if is_step_pair else None,
        "rejected_step": pair.bad.step.text if is_step_pair else None,
        "chosen_wins": pair.good.wins,
        "chosen_visits": pair.good.visits,
        "rejected_wins": pair.bad.wins,
        "rejected_visits": pair.bad.visits,
    }
