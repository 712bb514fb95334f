"""What the datasets of every kind of run have in common: the `rollouts` config."""

from collections.abc import Iterator
from typing import Any

from trl_search.exports.shape import BOOLEAN, INTEGER, NUMBER, TEXT, Row, RowShape
from trl_search.problems.problem import Problem
from trl_search.record.record import Record
from trl_search.record.settings import Settings
from trl_search.search.tree import Tree, Verdict


class Tables:
    """Turns trees into rows. A subclass adds its configs to `features`, the default one first."""

    def __init__(self, record: Record, settings: Settings):
        self.settings, self.options = settings, settings.export_options
        kwargs = self.options["chat_template_kwargs"]
        self.shape = RowShape(settings.is_plain, settings.has_images, settings.has_tools, kwargs)
        self.features = {
            "rollouts": {
                "prompt": self.shape.prompt,
                "text": TEXT,
                "correct": BOOLEAN,
                "reward": NUMBER,
                "scores": {reward["name"]: NUMBER for reward in settings.rewards},
                "finish_reason": TEXT,
                "generated_tokens": INTEGER,
                **dict.fromkeys(["rollout", "parent_rollout", "shared_steps", "shared_characters"], INTEGER),
                **self.shape.common,
            }
        }

    def rows(self, problem: Problem, tree: Tree) -> Iterator[tuple[str, Row]]:
        """Called for every row of the input, skipped ones too."""
        shared = self.shape.shared(problem) if tree.rollouts else {}
        for number, rollout in tree.rollouts.items():
            row = {
                "text": (text := tree.leaves[number].text()),
                "correct": {Verdict.RIGHT: True, Verdict.WRONG: False}.get(rollout.verdict),
                "reward": rollout.reward,
                "scores": rollout.scores,
                "finish_reason": "length" if rollout.verdict is Verdict.TRUNCATED else "stop",
                "generated_tokens": rollout.generated_tokens,
                "rollout": number,
                "parent_rollout": rollout.parent,
                "shared_steps": rollout.depth,
                "shared_characters": len(text) - sum([len(step.text) for step in rollout.steps]),
            }
            yield "rollouts", shared | row

    def skip_reason(self, tree: Tree, finished: bool, failure: str | None) -> str | None:
        """Why a problem that could be read still has no result."""
        return None if tree.rollouts else failure

    def stats(self) -> dict[str, Any]:
        """The statistics of this kind of run, once all rows are made."""
        return {}
