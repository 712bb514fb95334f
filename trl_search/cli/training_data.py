"""What the commands that train read from `--dataset_name`."""

from dataclasses import fields, make_dataclass
from pathlib import Path
from typing import Any

from trl_search.engines.model import ModelSource
from trl_search.errors import BadProblem, InputError
from trl_search.options import option, pick
from trl_search.problems.config import ProblemConfig
from trl_search.problems.reader import ProblemReader
from trl_search.problems.sources.rows import open_rows
from trl_search.problems.store import ProblemSet
from trl_search.rewards.rewards import RewardOptions, Rewards

ProblemArguments = make_dataclass(
    "ProblemArguments",
    [
        (each.name, each.type, option(each.default, **each.metadata))
        for each in fields(ProblemConfig)
        if each.name not in ("chat_template_kwargs", "few_shot_examples", "num_few_shot")
    ],
)
"""The options with which GRPO reads problems."""


def load_rows(name: str, config: str | None, split: str, streaming: bool) -> Any:
    """As TRL's commands would, but a single file too."""
    from datasets import load_dataset

    try:
        if Path(name).is_file():
            builder = Path(name).suffix.removeprefix(".").replace("jsonl", "json")
            return load_dataset(builder, data_files=name, split="train", streaming=streaming)
        return load_dataset(name, config, split=split, streaming=streaming)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the split {split!r} of {name}: {error}") from error


def load_prompts(
    name: str, config: str | None, split: str, streaming: bool, *, reading: Any, model: ModelSource, rewards: list[Any]
) -> Any:
    """What `trl grpo` could load is taken as it is. A single file, or rows with no `prompt`, are read as problems."""
    from datasets import Dataset

    from trl_search.exports.problem_rows import ProblemRows

    rows = open_rows(name, config, split, streaming)
    rows.items = rows.repeatable()
    first = next((row for row in rows.items if not isinstance(row, BadProblem)), {})
    if "prompt" in first and reading == ProblemArguments() and not Path(name).expanduser().is_file():
        return load_rows(name, config, split, streaming)
    graders = Rewards(list(filter(callable, rewards)) or _no_reward, RewardOptions())
    problems = ProblemSet(ProblemReader(rows, pick(ProblemConfig, vars(reading)), graders.reference_check))
    table = ProblemRows(problems, graders, model.is_plain)
    return Dataset.from_list(list(table.rows(problems)), table.features)


def _no_reward() -> None:
    """A reward model needs no reference."""
