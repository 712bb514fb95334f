"""The command that merges an adapter into its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trl_search.cli.arguments import make_parser, parse
from trl_search.engines.config import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.errors import InputError
from trl_search.options import option, pick


@dataclass
class MergeArguments:
    model_name_or_path: str | None = option(None, "A PEFT adapter: a folder or a Hub id. A whole model is copied.")
    output_dir: str | None = option(None, "The folder for the whole model.")
    model_revision: str | None = option(None, "Branch, tag or commit of a model on the Hub.")
    trust_remote_code: bool = option(False, "Run the Python code that comes with the model.")


def run_merge(argv: Sequence[str]) -> None:
    (args,) = parse(make_parser("merge", MergeArguments), argv)
    if not args.model_name_or_path or not args.output_dir:
        raise InputError("`--model_name_or_path` and `--output_dir` are required.")

    from trl_search.trainers.adapters import save_merged

    save_merged(ModelSource(args.model_name_or_path, pick(EngineConfig, vars(args))), Path(args.output_dir))
    print(f"Saved the model in {args.output_dir}.")
