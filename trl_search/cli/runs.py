"""The commands that work on a run's folder, with no model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from typing import TYPE_CHECKING, Any

from trl_search.builder.config import DifficultyConfig, SearchConfig
from trl_search.cli.arguments import DatasetArguments, RewardArguments, make_parser, parse
from trl_search.errors import InputError
from trl_search.options import option

if TYPE_CHECKING:
    from trl_search.builder.run import SearchRun

ExportArguments = make_dataclass(
    "ExportArguments",
    {
        each.name: (each.name, each.type | None, field(default=None, metadata=each.metadata))  # type: ignore[operator]
        for config in (SearchConfig, DifficultyConfig)
        for each in fields(config)
        if each.name in config.exported
    }.values(),
)


@dataclass
class RegradeArguments:
    regrade: bool = option(False, "Judge the stored rollouts again, with another reward or corrected references.")
    answer_column: str | None = option(None, "Column of `--dataset_name` with the corrected references.")
    reward_threshold: float | None = option(None, "A rollout is right if its reward reaches this.")


def run_export(argv: Sequence[str]) -> None:
    run, options, grading, reward, dataset = _open(
        "export", argv, ExportArguments, RegradeArguments, RewardArguments, DatasetArguments
    )
    if grading.regrade:
        run.regrade(
            reward.make(),
            problems=dataset.open() if dataset.dataset_name else None,
            answer_column=grading.answer_column,
            reward_threshold=grading.reward_threshold,
        )
    elif (grading, reward, dataset) != (RegradeArguments(), RewardArguments(), DatasetArguments()):
        raise InputError("Options about rewards and references take effect only with `--regrade`.")
    changes = {name: value for name, value in vars(options).items() if value is not None}
    print(run.export(**changes) if changes or not grading.regrade else run)


def _open(command: str, argv: Sequence[str], *dataclass_types: type) -> tuple["SearchRun", *tuple[Any, ...]]:
    parser = make_parser(command, *dataclass_types)
    parser.add_argument("run", help="The run's folder.")
    *parsed, positional = parse(parser, argv)

    from trl_search.builder.run import SearchRun

    return SearchRun(positional.run), *parsed
