"""Options that several commands share, and their parsing."""

import atexit
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from trl import TrlParser

from trl_search.engines.config import EngineConfig
from trl_search.errors import InputError
from trl_search.options import as_dict, option
from trl_search.problems.rows import Rows, open_rows
from trl_search.rewards.calls import RewardFunc


@dataclass
class DatasetArguments:
    dataset_name: str | None = option(None, "The problems: a file, a folder or a Hub id.")
    dataset_config: str | None = option(None, "The dataset's config.")
    dataset_split: str | None = option(
        None,
        "The dataset's split. By default its only one, or else `train` (for `eval`, `test`).",
        aliases=["--dataset_train_split"],
    )
    dataset_streaming: bool = option(False, "Read a Hub dataset without downloading all of it first.")

    def open(self, usual_split: str = "train") -> Rows:
        if self.dataset_name is None:
            raise InputError("`--dataset_name` is required: a file, a folder or a Hub id with the problems.")
        return open_rows(
            self.dataset_name, self.dataset_config, self.dataset_split, self.dataset_streaming, usual_split
        )


@dataclass
class RewardArguments:
    reward_func: str | None = option(None, "Import path of a reward function. By default `answer_reward`.")
    judge_model: str | None = option(None, "Let this model judge the answers instead.")
    judge_votes: int = option(3, "Verdicts that the judge gives on each solution.")
    judge_engine: dict | str | None = option(
        None, 'Engine options of the judge, as JSON: {"chat_api_base_url": "https://host/v1"}.'
    )

    def make(self) -> RewardFunc | str | None:
        if self.judge_model is None:
            return self.reward_func
        if self.reward_func:
            raise InputError("`reward_func` and `judge_model` are two rewards. Choose one.")
        from trl_search.rewards.judge import JudgeReward

        try:
            engine = EngineConfig(**as_dict(self, "judge_engine") or {})
        except TypeError as error:
            raise InputError(f"`judge_engine` takes the options of `EngineConfig`: {error}.") from error
        judge = JudgeReward(self.judge_model, engine, votes=self.judge_votes)
        atexit.register(judge.close)
        return judge


def make_parser(command: str, *dataclass_types: type) -> Any:
    return TrlParser(dataclass_types, prog=f"trl-search {command}", allow_abbrev=False)


def parse(parser: Any, argv: Sequence[str]) -> tuple[Any, ...]:
    """Flags over a recipe. A mistyped option in either is an error."""
    argv = [part for flag in argv for part in (flag.split("=", 1) if flag.startswith("--config=") else [flag])]
    try:
        *parsed, unknown = parser.parse_args_and_config(argv, return_remaining_strings=True)
    except (OSError, IndexError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the recipe that `--config` names: {error}") from error
    except ValueError as error:
        raise InputError(str(error)) from error
    if unknown:
        raise InputError(f"Unknown option {unknown[0]}. See `{parser.prog} --help`.")
    return tuple(parsed)
