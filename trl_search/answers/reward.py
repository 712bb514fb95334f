"""`check_answer` as a TRL reward function."""

from collections.abc import Sequence
from typing import Any

from trl_search.answers.check import check_answer
from trl_search.answers.extract import THINK
from trl_search.errors import BadProblem, InputError
from trl_search.messages import last_text
from trl_search.problems.choices import read_choices


def answer_reward(
    completions: Sequence[Any], prompts: Sequence[Any] | None = None, **columns: Any
) -> list[float | None]:
    """1.0 for each completion whose final answer matches its row's `answer` (or else `solution`) column, else 0.0.

    A row whose reference cannot be read gets `None`, which TRL's trainers leave out.
    """
    rewards: list[float | None] = []
    for index, (completion, answer) in enumerate(zip(completions, references(columns), strict=True)):
        prompt = prompts[index] if prompts else ""
        opening = THINK if isinstance(prompt, str) and prompt.rstrip().endswith(THINK) else ""
        options = columns.get("choices") or columns.get("options")
        try:
            choices = read_choices(options[index]).texts if options and not isinstance(options[index], str) else []
            right = check_answer(opening + last_text(completion), answer, question=last_text(prompt), choices=choices)
            rewards.append(float(right))
        except BadProblem:
            rewards.append(None)
    return rewards


def references(columns: dict[str, Any]) -> Sequence[Any]:
    for name in ("answer", "solution"):
        if name in columns:
            return columns[name]
    raise InputError("This reward needs the references, in a column named `answer` or `solution`.")
