"""What the datasets of every kind of run have in common: the shape of a row, and the `rollouts` config."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from datasets import Features, Image, List, Value

from trl_search.builder.record import Record, Settings
from trl_search.problems.messages import in_parts, plain_text
from trl_search.problems.problem import Problem
from trl_search.problems.prompts import opening_of
from trl_search.search.tree import Tree, Verdict

Row = dict[str, Any]
TEXT, INTEGER, NUMBER, BOOLEAN = map(Value, ("string", "int64", "float64", "bool"))


class Tables:
    """Turns trees into rows. A subclass adds its configs to `features`, the default one first."""

    def __init__(self, record: Record, settings: Settings, config: Any):
        self.settings, self.config = settings, config
        self.row_format = settings.row_format
        if self.row_format == "rendered" and (settings.has_images or getattr(config, "keep_conversational", True)):
            self.row_format = "conversational"
        content = List({"type": TEXT, "text": TEXT}) if settings.has_images else TEXT
        self.turns = List({"role": TEXT, "content": content}) if self.row_format == "conversational" else TEXT

        self.common = Features({"problem_id": TEXT} | ({"images": List(Image())} if settings.has_images else {}))
        self._template_kwargs = {}
        if config.chat_template_kwargs and self.row_format == "conversational":
            self._template_kwargs = {"chat_template_kwargs": config.chat_template_kwargs}
            self.common |= Features.from_arrow_schema(pa.Table.from_pylist([self._template_kwargs]).schema)
        self.features = {
            "rollouts": {
                "prompt": self.turns,
                "text": TEXT,
                "correct": BOOLEAN,
                "reward": NUMBER,
                "finish_reason": TEXT,
                "generated_tokens": INTEGER,
                **self.common,
            }
        }

    def rows(self, problem: Problem, tree: Tree) -> Iterator[tuple[str, Row]]:
        """Called for every row of the input, skipped ones too."""
        shared = self.shared(problem) if tree.rollouts else {}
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

    def shared(self, problem: Problem) -> Row:
        row = {"problem_id": problem.id, "prompt": self._prompt(problem), **self._template_kwargs}
        if self.settings.has_images:
            row["images"] = [{"bytes": image, "path": None} for image in problem.images]
        return row

    def reply(self, text: str) -> Any:
        if self.row_format != "conversational":
            return text
        turn = [{"role": "assistant", "content": text}]
        return in_parts(turn) if self.settings.has_images else turn

    def _prompt(self, problem: Problem) -> Any:
        if self.row_format == "plain":
            return plain_text(problem.messages)
        if self.row_format == "conversational":
            return in_parts(problem.messages) if self.settings.has_images else problem.messages
        from transformers.utils.chat_template_utils import render_jinja_template

        (rendered,), _ = render_jinja_template(
            [problem.messages],
            chat_template=self.settings.experiment["chat template"],
            add_generation_prompt=True,
            **self.settings.special_tokens | (self.config.chat_template_kwargs or {}),
        )
        return rendered.removesuffix(opening_of(rendered))
