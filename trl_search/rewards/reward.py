"""One reward function: what it is called with, and what its result means."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from trl_search.answers.reference import reference_text
from trl_search.errors import InputError, RunError
from trl_search.messages import plain_text
from trl_search.problems.problem import Problem
from trl_search.rewards.identity import arguments_read, identify, import_function, package_of, without_partials

RewardFunc = Callable[..., Any]
DEFAULT_THRESHOLD = 1.0


class Reward:
    """`threshold` is `None` if the user left it at its default."""

    def __init__(self, function: RewardFunc | str, threshold: float | None):
        self.function = import_function(function) if isinstance(function, str) else function
        if not callable(self.function):
            raise InputError(f"A reward is a function or its import path, and not {function!r}.")
        self.identity = identify(self.function)
        self.name = self.identity.name
        module = self.identity.path.partition(":")[0]
        self.is_importable = module != "__main__" and getattr(sys.modules.get(module), self.name, 0) is self.function
        self.threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        self._threshold_was_set = threshold is not None

        inner = without_partials(self.function)
        self.is_async = inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)
        self.is_ours, self.is_trls = package_of(inner) == "trl_search", package_of(inner) == "trl"
        self._reads = set() if self.is_ours else arguments_read(inner)
        self.needs_reference = getattr(inner, "needs_reference", self.is_trls and "solution" in (self._reads or ()))

    def columns_read(self, problem: Problem) -> dict[str, Any]:
        """Those of the row's values that could change its result."""
        if self.is_ours and self.needs_reference:
            return {"answer": problem.answer}
        return {
            name: value for name, value in self.columns(problem).items() if self._reads is None or name in self._reads
        }

    def arguments(self, problem: Problem, text: str, ids: list[int], plain: bool) -> dict[str, Any]:
        """A batch of one rollout, under the names that `GRPOTrainer` uses."""
        plain = plain and not self.is_trls  # TRL's own rewards read only conversations.
        row = self.columns(problem) | {
            "prompts": plain_text(problem.messages) if plain else problem.messages,
            "completions": text if plain else [{"role": "assistant", "content": text}],
            "completion_ids": ids,
        }
        batch: dict[str, Any] = {name: [value] for name, value in row.items()}
        return batch | {"trainer_state": None, "log_extra": _ignore, "log_metric": _ignore}

    def score(self, result: Any) -> float | None:
        """Raises `TypeError` or `ValueError` if the function did not return a list of one number."""
        (score,) = result
        if score is None or score != score:
            return None
        if float(score) > self.threshold and not self._threshold_was_set:
            raise RunError(
                f"The reward {self.name} gave {float(score):g}, so reaching the default `reward_threshold` of 1 may "
                "not mean that an answer is right. Set `reward_threshold`. If the reward adds up several checks, "
                "give each as a reward of its own, with its own threshold."
            )
        return float(score)

    def columns(self, problem: Problem) -> dict[str, Any]:
        columns = {name: value for name, value in problem.columns.items() if name not in ("prompt", "completion")}
        if problem.answer is not None:
            columns["answer"] = problem.answer
            if self.is_trls:
                columns["solution"] = as_trls_solution(problem.bare_answer)
            elif not self.is_ours and "solution" not in columns:
                columns["solution"] = (
                    problem.answer if isinstance(problem.answer, dict) else reference_text(problem.answer)
                )
        if problem.choices and (self.is_ours or "choices" not in columns):
            columns["choices"] = problem.choices
        return columns


def as_trls_solution(answer: str | None) -> str:
    """TRL's rewards find only an answer that is marked as mathematics."""
    return rf"$\boxed{{{answer}}}$"


def _ignore(*args: Any, **kwargs: Any) -> None:
    """Stands in for the logging callbacks that TRL's trainers hand to reward functions."""
