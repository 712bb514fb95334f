"""The commands that sample from a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trl_search.builder.config import CONFIGS
from trl_search.builder.ranks import join_ranks
from trl_search.cli.arguments import DatasetArguments, EvalDatasetArguments, make_parser, parse
from trl_search.engines.config import EngineConfig
from trl_search.errors import InputError
from trl_search.options import option
from trl_search.rewards.arguments import RewardArguments


@dataclass
class ModelArguments:
    model_name_or_path: str | None = option(None, "A Hub id, a folder or a PEFT adapter.")
    step_splitter: str | None = option(None, "Import path of a function that cuts a solution into steps.")


@dataclass
class DryRunArguments:
    dry_run: bool = option(
        False, "Show the first prompts and references, and project tokens, time and rows from a pilot. Keeps nothing."
    )
    pilot_problems: int | None = option(None, "Problems in a dry run's pilot: by default 8 to 64. 0 loads no model.")

    def __post_init__(self) -> None:
        if self.pilot_problems is not None and not self.dry_run:
            raise InputError("`--pilot_problems` takes effect only with `--dry_run`.")


def parser_of(command: str) -> Any:
    dataset = EvalDatasetArguments if command == "eval" else DatasetArguments
    return make_parser(
        command, ModelArguments, dataset, CONFIGS[command], DryRunArguments, RewardArguments, EngineConfig
    )


def run_build(argv: Sequence[str]) -> None:
    _search("build", "build", argv)


def run_filter(argv: Sequence[str]) -> None:
    _search("filter", "filter", argv)


def run_eval(argv: Sequence[str]) -> None:
    _search("eval", "evaluate", argv)


def _search(command: str, method: str, argv: Sequence[str]) -> None:
    model, dataset, config, trial, reward, engine = parse(parser_of(command), argv)
    if model.model_name_or_path is None:
        raise InputError("`--model_name_or_path` is required.")
    problems = dataset.open(config.kind)

    from trl_search.builder.builder import SearchDatasetBuilder

    builder = SearchDatasetBuilder(
        model.model_name_or_path, engine, reward_func=reward.make(), step_splitter=model.step_splitter
    )
    if trial.dry_run:
        print(builder.dry_run(problems, config, trial.pilot_problems))
        return
    run = getattr(builder, method)(problems, config)
    if join_ranks().is_main:
        print(run)
