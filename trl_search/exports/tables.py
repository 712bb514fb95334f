"""What the datasets of every kind of run have in common: the `rollouts` config."""

from collections.abc import Iterator
from typing import Any

from trl_search.exports.shape import BOOLEAN, INTEGER, NUMBER, TEXT, Row, RowShape
from trl_search.problems.messages import Messages, in_parts, plain_text
from trl_search.problems.problem import Problem
from trl_search.record.record import Record, Settings
from trl_search.sampling.prompts import opening_of
from trl_search.search.tree import Tree, Verdict


class Tables:
    """Turns trees into rows. A subclass adds its configs to `features`, the default one first."""

    def __init__(self, record: Record, settings: Settings, config: Any):
        self.settings, self.config = settings, config
        self.row_format = settings.row_format
        if self.row_format == "rendered" and getattr(config, "keep_conversational", True):
            self.row_format = "conversational"
        as_text = {"plain": plain_text, "rendered": self._render}.get(self.row_format)
        self.shape = RowShape(as_text, settings.has_images, config.chat_template_kwargs)
        self.features = {
            "rollouts": {
                "prompt": self.shape.turns,
                "text": TEXT,
                "correct": BOOLEAN,
                "reward": NUMBER,
                "finish_reason": TEXT,
                "generated_tokens": INTEGER,
                **self.shape.common,
            }
        }

    def rows(self, problem: Problem, tree: Tree) -> Iterator[tuple[str, Row]]:
        """Called for every row of the input, skipped ones too."""
        shared = self.shape.shared(problem) if tree.rollouts else {}
        for number, rollout in tree.rollouts.items():
            row = {
                "text": tree.leaves[number].text(),
                "correct": {Verdict.RIGHT: True, Verdict.WRONG: False}.get(rollout.verdict),
                "reward": rollout.reward,
                "finish_reason": "length" if rollout.verdict is Verdict.TRUNCATED else "stop",
                "generated_tokens": rollout.generated_tokens,
            }
            yield "rollouts", shared | row

    def skip_reason(self, tree: Tree, failure: str | None) -> str | None:
        """Why a problem that could be read still has no result."""
        return None if tree.rollouts else failure

    def stats(self) -> dict[str, Any]:
        """The statistics of this kind of run, once all rows are made."""
        return {}

    def _render(self, messages: Messages) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template

        (rendered,), _ = render_jinja_template(
            [in_parts(messages) if self.settings.has_images else messages],
            chat_template=self.settings.experiment["chat template"],
            add_generation_prompt=True,
            **self.settings.special_tokens | (self.config.chat_template_kwargs or {}),
        )
        return rendered.removesuffix(opening_of(rendered))
