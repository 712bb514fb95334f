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


def run_build(argv: Sequence[str]) -> None:
    _search("build", SearchConfig, argv)


def run_filter(argv: Sequence[str]) -> None:
    _search("filter", DifficultyConfig, argv)


def run_eval(argv: Sequence[str]) -> None:
    _search("evaluate", EvalConfig, argv, EvalDatasetArguments)


def _search(
    method: str, config_type: type[RunConfig], argv: Sequence[str], dataset_type: type = DatasetArguments
) -> None:
    parser = make_parser(config_type.kind, ModelArguments, dataset_type, config_type, RewardArguments, EngineConfig)
    model, dataset, config, reward, engine = parse(parser, argv)
    if model.model_name_or_path is None:
        raise InputError("`--model_name_or_path` is required.")
    problems = dataset.open(config.kind)

    from trl_search.builder.builder import SearchDatasetBuilder

    builder = SearchDatasetBuilder(
        model.model_name_or_path, engine, reward_func=reward.make(), step_splitter=model.step_splitter
    )
    run = getattr(builder, method)(problems, config)
    if join_ranks().is_main:
        print(run)
