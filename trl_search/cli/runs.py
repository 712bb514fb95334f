"""The commands that work on a run's folder, with no model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from typing import TYPE_CHECKING, Any

from trl_search.builder.config import DifficultyConfig, SearchConfig
from trl_search.cli.arguments import DatasetArguments, make_parser, parse
from trl_search.errors import InputError
from trl_search.options import option
from trl_search.rewards.arguments import RewardArguments

if TYPE_CHECKING:
    from trl_search.builder.run import SearchRun


def _borrow(name: str, config_types: Sequence[type], names: Sequence[str]) -> type:
    """Some options of the configs, with their help text, as a dataclass in which each is `None` unless given."""
    borrowed: dict[str, Any] = {each.name: each for config in config_types for each in fields(config)}
    return make_dataclass(
        name,
        [
            (key, borrowed[key].type | None, field(default=None, metadata=borrowed[key].metadata))
            for key in dict.fromkeys(names)
        ],
    )


ExportArguments = _borrow(
    "ExportArguments", [SearchConfig, DifficultyConfig], SearchConfig.exported + DifficultyConfig.exported
)
PushArguments = _borrow("PushArguments", [SearchConfig], ["hub_dataset_id", "hub_public"])


@dataclass
class RegradeArguments:
    regrade: bool = option(False, "Judge the stored rollouts again, with another reward or corrected references.")
    answer_column: str | None = option(None, "Column of `--dataset_name` with the corrected references.")
    reward_threshold: list[float] | None = option(None, "What each reward must reach. By default the run's.")
    reward_timeout: float | None = option(None, "Seconds that a reward's call may take. By default the run's.")


@dataclass
class StudentArguments:
    student: str | None = option(None, "Write the `sft` and `dpo` rows for this model, and not the one that searched.")


@dataclass
class ReportArguments:
    problem: str | None = option(None, "Write this problem's whole tree: its row in the input, or its `problem_id`.")


def run_export(argv: Sequence[str]) -> None:
    run, options, student, grading, reward, dataset = _open(
        "export", argv, ExportArguments, StudentArguments, RegradeArguments, RewardArguments, DatasetArguments
    )
    if grading.regrade:
        run.regrade(
            reward.make(),
            problems=dataset.open(run.record.read_settings().kind) if dataset.dataset_name else None,
            answer_column=grading.answer_column,
            reward_threshold=grading.reward_threshold,
            reward_timeout=grading.reward_timeout,
        )
    elif (grading, reward, dataset) != (RegradeArguments(), RewardArguments(), DatasetArguments()):
        raise InputError("Options about rewards and references take effect only with `--regrade`.")
    changes = {name: value for name, value in (vars(options) | vars(student)).items() if value is not None}
    print(run.export(**changes) if changes or not grading.regrade else run)


def run_report(argv: Sequence[str]) -> None:
    run, options = _open("report", argv, ReportArguments)
    print(f"Wrote {run.report(options.problem)}")


def run_push(argv: Sequence[str]) -> None:
    run, hub = _open("push", argv, PushArguments)
    print(f"Pushed to {run.push_to_hub(hub.hub_dataset_id, public=bool(hub.hub_public))}")


def _open(command: str, argv: Sequence[str], *dataclass_types: type) -> tuple[SearchRun, *tuple[Any, ...]]:
    parser = make_parser(command, *dataclass_types)
    parser.add_argument("run", help="The run's folder.")
    *parsed, positional = parse(parser, argv)

    from trl_search.builder.run import SearchRun

    return SearchRun(positional.run), *parsed
