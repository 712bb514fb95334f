"""All the problems of a source, with those that cannot be searched marked as skipped."""

import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.problems.columns import ANSWER, choose_columns
from trl_search.problems.config import ProblemConfig
from trl_search.problems.overlap import HeldOut
from trl_search.problems.problem import Problem, make_problem
from trl_search.problems.rows import Rows, open_rows

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 200
EXCLUDED, REPEATED = "it overlaps an excluded set", "it repeats row"


class ProblemReader:
    """Chooses the columns at once, and then streams the problems, once.

    `check_reference` raises `BadProblem` for a reference that the reward cannot use. Without it, none is needed.
    """

    def __init__(
        self,
        source: Any,
        config: ProblemConfig,
        check_reference: Callable[[Any], object] | None = None,
        answer_names: Sequence[str] = ANSWER,
    ):
        self.rows: Rows = open_rows(source)
        self.config, self._check_reference = config, check_reference
        items = iter(self.rows.items)
        head = list(islice(items, SAMPLE_ROWS))
        self._items = chain(head, items)
        if not (sample := [row for row in head if isinstance(row, dict)]):
            raise InputError(f"{self.rows.name} has no rows" + (f" that can be read: {head[0]}." if head else "."))
        self.columns = choose_columns(sample, config, self.rows.name, check_reference is not None, answer_names)
        logger.info("Reading %s: %s.", self.rows.name, self.columns)

    def __iter__(self) -> Iterator[Problem]:
        config, usable, first_skipped = self.config, 0, None
        held_out = HeldOut(chain.from_iterable(map(_read_held_out, config.exclude))) if config.exclude else None
        with closing(sqlite3.connect("")) as seen:  # On disk, so that memory does not grow with the input.
            seen.execute("CREATE TABLE seen (id TEXT PRIMARY KEY, row INTEGER) WITHOUT ROWID")
            for number, row in enumerate(self._items, 1):
                problem = self._read(number, row)
                if not problem.skipped and held_out and held_out.overlaps(problem, config.instruction):
                    problem.skipped = EXCLUDED
                elif (
                    not problem.skipped
                    and not seen.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (problem.id, number)).rowcount
                ):
                    (first,) = seen.execute("SELECT row FROM seen WHERE id = ?", (problem.id,)).fetchone()
                    problem.skipped = f"{REPEATED} {first}"
                if problem.skipped:
                    first_skipped = first_skipped or problem
                yield problem
                usable += not problem.skipped
                if usable == config.max_problems:
                    break
        if first_skipped and not usable:
            raise InputError(
                f"No row of {self.rows.name} can be used, reading {self.columns}. "
                f"Row {first_skipped.row}: {first_skipped.skipped}."
            )

    def _read(self, number: int, row: dict[str, Any] | BadProblem) -> Problem:
        if isinstance(row, BadProblem):
            return Problem(number, skipped=str(row))
        problem = Problem(number, columns=row)
        try:
            problem = make_problem(number, row, self.columns, self.config, self.rows.folder)
            if self._check_reference:
                self._check_reference(problem.answer)
        except BadProblem as reason:
            problem.skipped = str(reason)
        return problem


def _read_held_out(source: Any) -> Iterator[Problem]:
    """`hub_id:config:split` names a split, by default `test`."""
    if isinstance(source, str) and not Path(source).is_file():
        name, config, split = [*source.split(":"), "", ""][:3]
        source = open_rows(name, config or None, split or None, usual_split="test")
    return (problem for problem in ProblemReader(source, ProblemConfig(instruction="")) if not problem.skipped)
