"""The commands that sample from a model."""

from collections.abc import Sequence
from dataclasses import dataclass

from trl_search.builder.config import DifficultyConfig, EvalConfig, RunConfig, SearchConfig
from trl_search.builder.ranks import join_ranks
from trl_search.cli.arguments import DatasetArguments, EvalDatasetArguments, RewardArguments, make_parser, parse
from trl_search.engines.config import EngineConfig
from trl_search.errors import InputError
from trl_search.options import option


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


def run_build(argv: Sequence[str]) -> None:
    _search("build", SearchConfig, argv)


def run_filter(argv: Sequence[str]) -> None:
    _search("filter", DifficultyConfig, argv)


def run_eval(argv: Sequence[str]) -> None:
    _search("evaluate", EvalConfig, argv, EvalDatasetArguments)


def _search(
    method: str, config_type: type[RunConfig], argv: Sequence[str], dataset_type: type = DatasetArguments
) -> None:
    option_types = ModelArguments, dataset_type, config_type, DryRunArguments, RewardArguments, EngineConfig
    model, dataset, config, trial, reward, engine = parse(make_parser(config_type.kind, *option_types), argv)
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
