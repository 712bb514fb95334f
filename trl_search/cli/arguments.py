"""Options that several commands share, and their parsing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from trl import TrlParser

from trl_search.errors import InputError
from trl_search.options import option, require_values
from trl_search.problems.sources.naming import names_of
from trl_search.problems.sources.rows import open_rows, open_test_set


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

    def open(self, kind: str = "build") -> Any:
        """The rows, as a run of this kind reads them. Several test sets give a dictionary of each one's, by name."""
        if not self.dataset_name:
            raise InputError("`--dataset_name` is required: a file, a folder or a Hub id with the problems.")
        sources = [self.dataset_name] if isinstance(self.dataset_name, str) else self.dataset_name
        opener = open_test_set if kind == "eval" else open_rows
        rows = [opener(source, self.dataset_config, self.dataset_split, self.dataset_streaming) for source in sources]
        return rows[0] if len(rows) == 1 else dict(zip(names_of(sources), rows, strict=True))


@dataclass
class EvalDatasetArguments(DatasetArguments):
    dataset_name: list[str] | None = option(  # type: ignore[assignment]
        None, "One test set or several: files, folders or `hub_id[:config[:split]]`."
    )


def make_parser(command: str, *dataclass_types: type) -> Any:
    return TrlParser(dataclass_types, prog=f"trl-search {command}", allow_abbrev=False)


def parse(parser: Any, argv: Sequence[str]) -> tuple[Any, ...]:
    """Flags over a recipe. A mistyped option in either is an error."""
    argv = [part for flag in argv for part in (flag.split("=", 1) if flag.startswith("--config=") else [flag])]
    try:
        if "--config" in argv:
            _require_whole_recipe(parser, argv)
        *parsed, unknown = parser.parse_args_and_config(argv, return_remaining_strings=True)
    except (OSError, IndexError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the recipe that `--config` names: {error}") from error
    except ValueError as error:
        raise InputError(str(error)) from error
    if unknown:
        raise InputError(f"Unknown option {unknown[0]}. See `{parser.prog} --help`.")
    return tuple(parsed)


def _require_whole_recipe(parser: Any, argv: list[str]) -> None:
    with open(path := argv[argv.index("--config") + 1], encoding="utf-8-sig") as file:
        recipe = yaml.safe_load(file)
    if not isinstance(recipe, dict):
        raise InputError(f"The recipe {path} must have a line `option: value` for each option.")
    for options_type in parser.dataclass_types:
        require_values(options_type, {name: value for name, value in recipe.items() if f"--{name}" not in argv})
