"""An evaluation on several test sets: what they are called, and what `evaluate` returns for them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trl_search.builder.run import SearchRun
from trl_search.exports.evaluation import score_table
from trl_search.problems.sources.naming import names_of, require_folder_names
from trl_search.record.test_sets import read_test_sets


class Evaluations(Mapping[str, SearchRun]):
    """The run of each test set, by name. Printing it gives their summaries, and a table of their scores."""

    def __init__(self, output_dir: str | os.PathLike[str]):
        self.path = Path(output_dir).expanduser()
        self._runs = {name: SearchRun(self.path / name) for name in read_test_sets(self.path)}

    def __getitem__(self, name: str) -> SearchRun:
        return self._runs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def __str__(self) -> str:
        summaries = [f"{name}\n{run}" for name, run in self.items()]
        return "\n\n".join([*summaries, score_table({name: run.stats for name, run in self.items()})])

    def __repr__(self) -> str:
        return f"Evaluations({str(self.path)!r})"


def named_test_sets(problems: Any) -> dict[str, Any] | None:
    """The sets of a plain dictionary, or of a list of files and Hub ids. `None` if `problems` is one set."""
    if type(problems) is dict:  # Not a `DatasetDict`, whose splits are parts of one set.
        require_folder_names(list(problems))
        return problems
    if isinstance(problems, list | tuple) and problems and all(isinstance(p, str | os.PathLike) for p in problems):
        return dict(zip(names_of(problems), problems, strict=True))
    return None
