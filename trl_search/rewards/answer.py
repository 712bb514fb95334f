"""`check_answer` as a TRL reward function."""

from collections.abc import Sequence
from typing import Any

from trl_search.answers.check import check_answer
from trl_search.answers.thinking import opening_of
from trl_search.errors import BadProblem, InputError
from trl_search.messages import in_parts, last_text
from trl_search.problems.choices import read_choices


def answer_reward(
    completions: Sequence[Any], prompts: Sequence[Any] | None = None, **columns: Any
) -> list[float | None]:
    """1.0 for each completion whose final answer matches its row's `answer` (or else `solution`) column, else 0.0.

    A row whose reference cannot be read gets `None`, which TRL's trainers leave out.
    """
    # TRL hands a reward neither the tokenizer nor the rendered prompt, but `log_metric` is a method of its trainer.
    trainer = getattr(columns.get("log_metric"), "__self__", None)
    rewards: list[float | None] = []
    for index, (completion, answer) in enumerate(zip(completions, references(columns), strict=True)):
        prompt = prompts[index] if prompts else ""
        if hasattr(trainer, "processing_class"):
            solution = _as_sampled(trainer, prompt, completion, columns["completion_ids"][index])
        else:
            solution = (opening_of(prompt) if isinstance(prompt, str) else "") + last_text(completion)
        options = columns.get("choices") or columns.get("options")
        try:
            choices = read_choices(options[index]).texts if options and not isinstance(options[index], str) else []
            right = check_answer(solution, answer, question=last_text(prompt), choices=choices)
            rewards.append(float(right))
        except BadProblem:
            rewards.append(None)
    return rewards


def _as_sampled(trainer: Any, prompt: Any, completion: Any, ids: list[int]) -> str:
    """The solution with all its thinking markup.

    The text that a trainer passes lacks what the chat template opened, and every marker that is a special token.
    """
    if not isinstance(completion, str) and len(completion) > 1:  # The ids hold the results of tool calls too.
        return last_text(completion)
    processor = trainer.processing_class
    if not isinstance(prompt, str):
        messages = in_parts(prompt) if hasattr(processor, "tokenizer") else prompt
        prompt = processor.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **trainer.chat_template_kwargs
        )
    ends_turn = not processor.decode(ids[-1:], skip_special_tokens=True)
    return opening_of(prompt) + processor.decode(ids[:-1] if ends_turn else ids, skip_special_tokens=False)


def references(columns: dict[str, Any]) -> Sequence[Any]:
    for name in ("answer", "solution"):
        if name in columns:
            return columns[name]
    raise InputError("This reward needs the references, in a column named `answer` or `solution`.")
