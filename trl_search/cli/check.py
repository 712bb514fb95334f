"""Parse the options that `improve` has for each command, and run none. They come as YAML on standard input."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from trl_search.cli import COMMANDS
from trl_search.cli.arguments import parse
from trl_search.errors import InputError

_NEED_A_LAUNCHER = ("ddp_backend", "deepspeed", "fsdp", "fsdp_config", "parallelism_config")


def check(sections: dict[str, dict[str, Any]]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for command, options in sections.items():
            parser = import_module(f"trl_search.cli.{COMMANDS[command][0]}").parser_of(command)
            parser.error = _refuse
            recipe = Path(folder, "recipe.yaml")
            options = {name: value for name, value in options.items() if name not in _NEED_A_LAUNCHER}
            recipe.write_text(yaml.safe_dump(options | {"output_dir": folder}), encoding="utf-8")
            try:
                parse(parser, ["--config", str(recipe)])
            except (InputError, TypeError) as error:
                raise InputError(f"In the options for `{command}`: {' '.join(str(error).split())}") from error


def _refuse(message: str) -> None:
    raise InputError(message)


if __name__ == "__main__":
    try:
        check(yaml.safe_load(sys.stdin))
    except InputError as error:
        sys.exit(str(error))
