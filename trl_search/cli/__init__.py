"""The command line. A command's module is imported only when it runs, so that help is instant."""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from trl_search.errors import InputError, RunError

COMMANDS = {
    "improve": ("improve", "Go from problems to a trained model, and test whether it is better"),
    "build": ("search", "Search for solutions, and write SFT and DPO data"),
    "filter": ("search", "Measure difficulty, and keep the hard problems"),
    "eval": ("search", "Measure accuracy, pass@k and majority voting, on one test set or several"),
    "compare": ("compare", "Set evaluations side by side, and test their differences"),
    "sft": ("train", "Train on given solutions"),
    "dpo": ("train", "Train with Branch-DPO"),
    "grpo": ("train", "Train with GRPO"),
    "adastar": ("train", "Train a model on its own right solutions"),
    "merge": ("merge", "Merge an adapter into its model"),
    "export": ("runs", "Write a run's datasets again, with other caps or verdicts"),
    "report": ("runs", "Write a run's HTML report"),
    "push": ("runs", "Upload a run to the Hub"),
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser(
        prog="trl-search",
        description="Better reasoners for less compute, on TRL.",
        epilog="Each command takes --help, and --config recipe.yaml with flags that override it.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1]).command

    logger = logging.getLogger("trl_search")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    try:
        getattr(import_module(f"trl_search.cli.{COMMANDS[command][0]}"), f"run_{command}")(argv[1:])
    except (InputError, RunError) as error:
        sys.exit(f"trl-search {command}: {error}")
    except OSError as error:
        if error.errno is None:
            raise
        sys.exit(
            f"trl-search {command}: {error}. What was recorded is kept; mend that, and run the same command again."
        )
    except KeyboardInterrupt:
        print(f"\ntrl-search {command}: interrupted. What was recorded is kept.", file=sys.stderr)
        sys.exit(130)
