"""What the commands that train read from `--dataset_name`."""

import glob
from dataclasses import fields, make_dataclass
from pathlib import Path
from typing import Any

from trl_search.engines.model import ModelSource
from trl_search.errors import BadProblem, InputError
from trl_search.options import option, pick
from trl_search.problems.config import ProblemConfig
from trl_search.problems.conversation import as_conversation
from trl_search.problems.reader import ProblemReader
from trl_search.problems.sources.rows import JSON_TYPES, open_rows
from trl_search.problems.sources.text_files import file_type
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


_LOADERS = dict.fromkeys(JSON_TYPES, "json") | {".parquet": "parquet", ".arrow": "arrow"}
"""The files that `datasets` reads without changing a value. In a table, it would turn "007" into 7."""


def load_rows(name: str, config: str | None, split: str, streaming: bool) -> Any:
    """As TRL's commands would, but a single file too."""
    from datasets import load_dataset
    from datasets.exceptions import DatasetsError

    path = Path(name).expanduser()
    if path.is_file() and file_type(path) not in _LOADERS:
        return _load_table(name, config)
    try:
        if path.is_file():
            loader, pattern = _LOADERS[file_type(path)], glob.escape(str(path))
            return load_dataset(loader, data_files=pattern, split="train", streaming=streaming)
        return load_dataset(name, config, split=split, streaming=streaming)
    except (OSError, ValueError, DatasetsError) as error:
        raise InputError(f"Cannot load the split {split!r} of {name}: {error.__cause__ or error}") from error


def _load_table(name: str, sheet: str | None) -> Any:
    from trl_search.trainers.columns import with_all_columns

    rows = []
    for number, row in enumerate(open_rows(name, sheet).items, 1):
        if isinstance(row, BadProblem):
            raise InputError(f"Row {number} of {name} cannot be read: {row}.")
        # A pair that forks at its very start has an empty `prefix`. Any other empty cell has no value.
        rows.append({key: as_conversation(str(cell)) for key, cell in row.items() if cell != "" or key == "prefix"})
    try:
        return with_all_columns(rows)
    except (TypeError, ValueError) as error:
        raise InputError(f"A column of {name} has both plain text and conversations: {error}") from error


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
