"""The command that joins the others."""

from collections.abc import Sequence
from dataclasses import dataclass

from trl_search.cli.arguments import DatasetArguments, make_parser, parse
from trl_search.errors import InputError
from trl_search.improvement.config import ImproveConfig
from trl_search.options import option


@dataclass
class StartArguments:
    model_name_or_path: str | None = option(None, "The model to improve: a Hub id, a folder or a PEFT adapter.")
    dry_run: bool = option(
        False, "Make all checks, show the first prompts, and project the first search from a pilot."
    )


def run_improve(argv: Sequence[str]) -> None:
    start, dataset, config = parse(make_parser("improve", StartArguments, DatasetArguments, ImproveConfig), argv)
    if start.model_name_or_path is None:
        raise InputError("`--model_name_or_path` is required.")
    problems = dataset.open()

    from trl_search.improvement.dry_run import dry_run
    from trl_search.improvement.pipeline import improve

    print((dry_run if start.dry_run else improve)(start.model_name_or_path, problems, config))
