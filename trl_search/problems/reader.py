"""All the problems of a source, with those that cannot be searched marked as skipped."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.problems.config import ProblemConfig
from trl_search.problems.held_out import read_held_out
from trl_search.problems.layout.choose import choose_columns, survey_rows
from trl_search.problems.layout.lost_parts import require_whole_questions
from trl_search.problems.names import ANSWER
from trl_search.problems.overlap.index import HeldOut
from trl_search.problems.problem import Problem, make_problem
from trl_search.problems.repeats import SkippedRows
from trl_search.problems.sources.replay import Reopened
from trl_search.problems.sources.rows import Row, Rows, open_rows

logger = logging.getLogger(__name__)

EXCLUDED = "it overlaps an excluded set"
LOOK_AHEAD = 1000
"""Rows that are read beyond `max_problems`, to judge the columns by."""


class ProblemReader:
    """Goes through the rows at once, to choose the columns and find what to skip. Then it streams the problems.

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
        self._limit = config.max_problems and config.max_problems + LOOK_AHEAD
        items = self.rows.repeatable()
        self._items = Reopened(lambda: islice(items, self._limit))
        excluded = chain.from_iterable(read_held_out(each, config) for each in config.exclude or ())
        held_out = HeldOut(excluded) if config.exclude else None
        while True:
            survey = survey_rows(self._items, self.rows.name, config)
            self.columns = choose_columns(survey, self.rows, config, check_reference is not None, answer_names)
            count = self._find_skipped(held_out)
            usable = count - len(self._skipped)
            if self._limit is None or count < self._limit or usable >= (config.max_problems or 0):
                break
            self._limit *= 2
        require_whole_questions(self._items, self.columns, self.rows.name)
        unused = f" Not used: `{'`, `'.join(self.columns.unused)}`." if self.columns.unused else ""
        logger.info("Reading %s: %s.%s", self.rows.name, self.columns, unused)
        if not usable:
            row, reason = next(iter(self._skipped))
            raise InputError(f"No row of {self.rows.name} can be used, reading {self.columns}. Row {row}: {reason}.")

    def __iter__(self) -> Iterator[Problem]:
        skipped, usable = iter(self._skipped), 0
        next_skipped, reason = next(skipped, (0, ""))
        for number, row in enumerate(self._items, 1):
            problem = self._read(number, row)
            if number == next_skipped:
                problem.skipped = reason
                next_skipped, reason = next(skipped, (0, ""))
            usable += not problem.skipped
            yield problem
            if usable == self.config.max_problems:
                return

    def _read(self, number: int, row: Row) -> Problem:
        if isinstance(row, BadProblem):
            return Problem(number, skipped=str(row))
        try:
            return make_problem(number, row, self.columns, self.config, self.rows.folder)
        except BadProblem as reason:
            return Problem(number, columns=row, skipped=str(reason))

    def _find_skipped(self, held_out: HeldOut | None) -> int:
        """Returns the number of rows."""
        self._skipped, count = SkippedRows(needs_reference=self._check_reference is not None), 0
        for count, row in enumerate(self._items, 1):
            problem = self._read(count, row)
            if not problem.skipped and self._check_reference:
                try:
                    self._check_reference(problem.answer)
                except BadProblem as reason:
                    problem.skipped = str(reason)
            if not problem.skipped and held_out is not None and held_out.overlaps(problem, self.config.instruction):
                problem.skipped = EXCLUDED
            self._skipped.add(problem)
        conflicts = self._skipped.settle()
        if conflicts and conflicts.are_many(count):
            raise InputError(conflicts.explain(self._items, self.columns, self.rows.name))
        return count
