from dataclasses import dataclass

from trl_search.errors import InputError
from trl_search.options import as_dict, option, require_choice, require_range

INSTRUCTION = r"Solve this step by step, and put your final answer in \boxed{}."


@dataclass(kw_only=True)
class ProblemConfig:
    """How rows become prompts."""

    problem_column: str | None = option(None, "Column with the problem. By default the usual names are recognised.")
    answer_column: str | None = option(None, "Column with the reference. Dots reach into nested fields.")
    image_column: str | None = option(None, "Column with the image or images.")
    prompt_template: str | None = option(None, "Builds the problem from several columns: '{context}\\n{question}'.")
    choice_reference: str | None = option(
        None,
        "Whether a number as the reference is an option's text or its index. By default the whole column tells.",
        choices=["text", "from_0", "from_1"],
    )
    decimal_mark: str | None = option(
        None, "The decimal mark of the references. By default a table's column tells.", choices=[".", ","]
    )
    instruction: str = option(INSTRUCTION, "Added to each problem that has a reference. Empty for none.")
    system_prompt: str | None = option(None, "System message for problems that have none.")
    chat_template_kwargs: dict | str | None = option(None, "Arguments of the chat template, as JSON.")
    few_shot_examples: str | None = option(
        None, "Problems with worked solutions, in any form that problems may have. They never reach training rows."
    )
    num_few_shot: int = option(3, "Examples that each rollout draws at random.")
    max_problems: int | None = option(None, "Use only the first so many usable problems.")
    exclude: list[str] | None = option(
        None, "Evaluation sets: files, folders or `hub_id[:config[:split]]`. Problems that overlap them are dropped."
    )

    def __post_init__(self) -> None:
        require_range(self, "num_few_shot", "max_problems", low=1)
        require_choice(self, *(name for name in ("choice_reference", "decimal_mark") if getattr(self, name)))
        self.chat_template_kwargs = as_dict(self, "chat_template_kwargs")
        if self.prompt_template and self.problem_column:
            raise InputError("`prompt_template` and `problem_column` both say what the problem is. Give one.")
        if self.exclude is not None and not isinstance(self.exclude, list):
            self.exclude = [self.exclude]
