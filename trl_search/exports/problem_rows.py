"""Problems as rows that a GRPO trainer can train on, and that a search reads as the same problems again."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from datasets import Features

from trl_search.exports.own_columns import READ_BY_TRL, OwnColumns
from trl_search.exports.shape import Row, RowShape
from trl_search.problems.problem import Problem
from trl_search.problems.store import ProblemSet
from trl_search.rewards.rewards import Rewards


class ProblemRows:
    """A row has the prompt as the model is asked it, and the columns that the rewards would get in a search.

    A column of the input whose place is taken goes on as `original_NAME`. `plain` is for a model with no template.
    """

    def __init__(self, problems: ProblemSet, rewards: Rewards, plain: bool):
        self._rewards = sorted(rewards.each, key=lambda reward: reward.is_trls)  # Theirs need their own `solution`.
        self._shape = RowShape(plain, problems.has_images, problems.has_tools, None)
        self._own = OwnColumns(None, map(self._as_graded, problems))
        self._own.drop_images()
        self.features = Features({"prompt": self._shape.prompt, **self._own.types, **self._shape.common})

    def rows(self, problems: Iterable[Problem]) -> Iterator[Row]:
        for problem in problems:
            yield self._own.values(self._as_graded(problem)) | self._shape.shared(problem)

    def _as_graded(self, problem: Problem) -> Problem:
        columns: dict[str, Any] = {}
        for reward in self._rewards:
            columns |= reward.columns(problem)
        for name, value in problem.columns.items():
            if name in (*READ_BY_TRL, "prompt", "problem_id"):
                columns.pop(name, None)
            if name not in columns or columns[name] is not value:
                columns[f"original_{name}"] = value
        return replace(problem, columns=columns)
