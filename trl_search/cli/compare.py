"""The command that sets evaluations side by side."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from trl_search.cli.arguments import make_parser, parse
from trl_search.errors import InputError
from trl_search.options import option, require_range

if TYPE_CHECKING:
    from trl_search.exports.comparison import Change


@dataclass
class CompareArguments:
    show_changes: int = option(0, "Print this many of the problems that each run won or lost, with both solutions.")

    def __post_init__(self) -> None:
        require_range(self, "show_changes", low=0)


def run_compare(argv: Sequence[str]) -> None:
    parser = make_parser("compare", CompareArguments)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="Folders of `eval`, to compare with the first.")
    # A boolean option of the dataclass would take the first folder for its value.
    parser.add_argument("--json", action="store_true", help="Print the figures as JSON.")
    options, positional = parse(parser, argv)
    if positional.json and options.show_changes:
        raise InputError("`--json` prints the figures alone. Leave it out to use `--show_changes`.")

    from trl_search.exports.comparison import compare

    comparison = compare(*positional.runs)
    for run in range(1, len(positional.runs)):
        for change in islice(comparison.changes(run), options.show_changes):
            print(_describe(change, comparison.overall[0].name), end="\n\n")
    print(json.dumps(comparison.as_dict(), indent=2) if positional.json else comparison)


def _describe(change: Change, first: str) -> str:
    title = f"{change.run} {'won' if change.won else 'lost'} row {change.row} of {change.test_set}"
    sections = [
        (f"{title}, whose reference is {change.reference}", change.prompt),
        (f"{first} ({change.before.verdict})", change.before.solution),
        (f"{change.run} ({change.after.verdict})", change.after.solution),
    ]
    return "\n".join(f"{heading}:\n{textwrap.indent(text.strip(), '    ')}" for heading, text in sections)
