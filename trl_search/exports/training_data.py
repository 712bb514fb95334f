"""The `sft`, `dpo` and `stepwise` configs of a build."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from datasets import List

from trl_search.engines.templates import ChatTemplate
from trl_search.exports.own_columns import READ_BY_TRL, OwnColumns, renamed
from trl_search.exports.replies import Replies
from trl_search.exports.shape import BOOLEAN, INTEGER, NUMBER, TEXT, Row, RowShape
from trl_search.exports.tables import Tables
from trl_search.problems.problem import Problem
from trl_search.record.record import Record
from trl_search.record.settings import Settings
from trl_search.search.pairs import Pair, pick_pairs
from trl_search.search.solutions import pick_solutions
from trl_search.search.tree import Node, Tree, Verdict


class TrainingData(Tables):
    """`rendered` rows bring a chat template of their own."""

    def __init__(self, record: Record, settings: Settings, rendered: bool = False):
        super().__init__(record, settings)
        self._longest = 0
        self._left_out: dict[str, Counter[str]] = {"sft": Counter(), "dpo": Counter()}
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
                "visits": List(INTEGER),
                **self.shape.common,
            },
            "rollouts": {**self.features["rollouts"], "flaw": TEXT},
        }
        usable = (problem for problem in record.problems(settings) if not problem.skipped)
        self._own = OwnColumns(settings.features, usable)
        if settings.has_images:
            self._own.drop_images()
        self._names = self._own.names({*READ_BY_TRL, *(name for each in self.features.values() for name in each)})
        for features in self.features.values():
            features |= renamed(self._own.types, self._names)

    def rows(self, problem: Problem, tree: Tree) -> Iterator[tuple[str, Row]]:
        if not tree.rollouts:
            return
        own = renamed(self._own.values(problem), self._names)
        training, shared = self._training.shared(problem) | own, self.shape.shared(problem) | own
        solutions = pick_solutions(tree, self.options["max_solutions"], self._left_out["sft"])
        pairs = pick_pairs(tree, self.options["max_pairs"], self._left_out["dpo"])
        for leaf in solutions:
            yield "sft", training | self._replies.row(problem, tree, completion=leaf)
        for pair in pairs:
            sides = self._replies.row(problem, tree, chosen=pair.chosen, rejected=pair.rejected)
            yield "dpo", training | sides | _fork(pair)
        for row in _stepwise(tree):
            yield "stepwise", shared | row | {"prompt": problem.text}
        for name, row in super().rows(problem, tree):
            yield name, row | own | {"flaw": tree.leaves[row["rollout"]].flaw}

        prompt, rejected = next(iter(tree.rollouts.values())).prompt_tokens, {pair.rejected for pair in pairs}
        for number, rollout in tree.rollouts.items():
            if rollout.verdict is not Verdict.TRUNCATED or tree.leaves[number] in rejected:
                # A chat-only API gives no ids, only their number.
                self._longest = max(self._longest, prompt + max(tree.leaves[number].length, rollout.generated_tokens))

    def stats(self) -> dict[str, Any]:
        return {"longest_row_tokens": self._longest, "row_format": self._format, "left_out": self._left_out}


def _fork(pair: Pair) -> Row:
    prefix = pair.prefix
    steps: tuple[str | None, str | None] = None, None
    if pair.is_step_pair:
        steps = pair.good.step.text, pair.bad.step.text
    elif pair.is_cut_off:  # A step is scored with no end of turn, and the loop never had one.
        steps = pair.chosen.text()[len(prefix) :], pair.rejected.text()[len(prefix) :]
    return {
        "prefix": prefix,
        "chosen_step": steps[0],
        "rejected_step": steps[1],
        "chosen_wins": pair.good.wins,
        "chosen_visits": pair.good.visits,
        "rejected_wins": pair.bad.wins,
        "rejected_visits": pair.bad.visits,
    }


def _stepwise(tree: Tree) -> Iterator[Row]:
    false = _false_steps(tree)
    for leaf in dict.fromkeys(tree.leaves.values()):
        if (leaf.wins or leaf.losses) and (steps := [node for node in leaf.path() if node.step.text]):
            yield {
                "completions": [node.step.text for node in steps],
                "labels": [node.wins > 0 and node not in false for node in steps],
                "values": [node.wins / (node.wins + node.losses) for node in steps],
                "visits": [node.wins + node.losses for node in steps],
            }


def _false_steps(tree: Tree) -> set[Node]:
    """Those that state false arithmetic, although a right answer followed."""
    false: set[Node] = set()
    for leaf in dict.fromkeys(tree.leaves.values()):
        if leaf.flaw and tree.quality and not tree.rules.keep_flawed:
            path = leaf.path()
            ends = list(accumulate(len(node.step.text) for node in path))
            false.update(path[bisect_right(ends, place)] for place in tree.quality.false_arithmetic(leaf.text()))
    return false
