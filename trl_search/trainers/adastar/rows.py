"""Divide a dataset or a stream into its problems and the rows that are trained on as given."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from datasets import Dataset, IterableDataset

from trl_search.errors import BadProblem, InputError
from trl_search.problems.conversation import read_messages
from trl_search.problems.held_out import read_held_out
from trl_search.problems.overlap.index import HeldOut
from trl_search.problems.problem import Problem
from trl_search.problems.reader import LOOK_AHEAD, ProblemReader
from trl_search.problems.sources.replay import Reopened
from trl_search.problems.sources.rows import Row, Rows, open_rows
from trl_search.problems.store import ProblemSet
from trl_search.trainers.adastar.kinds import RowKinds, question_and_reply
from trl_search.trainers.columns import with_all_columns

logger = logging.getLogger(__name__)

_GIVEN = "it is trained on as given"


@dataclass
class SortedRows:
    problems: ProblemSet | None
    given: Any
    """A dataset or a stream, for TRL to prepare. `None` if there are no such rows."""
    given_count: int
    """Of a stream, those among the rows that were read for problems."""


class RowSorter:
    def __init__(self, kinds: RowKinds):
        self._kinds = kinds

    def sort(self, source: Any, config: Any, most_read: int | None = None) -> SortedRows:
        """`config` says how to read the problems. `most_read` is how many rows of a stream a run could use."""
        rows = open_rows(source)
        items = rows.repeatable()
        if isinstance(rows.dataset, IterableDataset):
            return self._sort_stream(rows, items, config, most_read)
        first = next(iter(items), None)
        if isinstance(rows.dataset, Dataset) and isinstance(first, dict) and self._kinds.is_plain_sft(first):
            given = [True] * len(rows.dataset)
        else:
            given = self._kinds.which_are_given(items)
        problems = None if given and all(given) else self._read(rows, items, given, config)
        if config.exclude and any(given):
            given = self._without_excluded(items, given, config)
        return SortedRows(problems, _select(rows, items, given), sum(given))

    def with_completions(self, source: Any) -> Any:
        """The rows that `SFTTrainer` could take, problems or not."""
        rows = open_rows(source)
        items = rows.repeatable()
        if isinstance(rows.dataset, IterableDataset):
            return rows.dataset if all(map(self._kinds.is_trainable, islice(items, LOOK_AHEAD))) else None
        return _select(rows, items, list(map(self._kinds.is_trainable, items)))

    def _sort_stream(self, rows: Rows, items: Iterable[Row], config: Any, most_read: int | None) -> SortedRows:
        """Its first rows tell whether it has problems, other rows or both."""
        stream, head = rows.dataset, self._kinds.which_are_given(islice(items, LOOK_AHEAD))
        if not any(head):
            return SortedRows(self._read(rows, items, [], config), None, 0)
        if config.exclude:
            overlaps = self._overlap_test(config)
            stream = stream.filter(lambda row: not overlaps(row))
        if all(head):
            return SortedRows(None, stream, len(head))
        read = Reopened(lambda: islice(items, most_read and max(most_read, LOOK_AHEAD)))
        given = self._kinds.which_are_given(read)
        stream = stream.filter(
            lambda batch: self._kinds.which_are_given(_rows_of(batch)), batched=True, batch_size=256
        )
        empty = _empty_columns(row for row, kept in zip(read, given, strict=True) if kept)
        return SortedRows(self._read(rows, read, given, config), stream.remove_columns(empty), sum(given))

    def _read(self, rows: Rows, items: Iterable[Row], given: Sequence[bool], config: Any) -> ProblemSet:
        """The other rows keep their places, so that a message gives the row's true number."""

        def problem_rows() -> Iterator[Row]:
            for number, row in enumerate(items):
                yield BadProblem(_GIVEN) if number < len(given) and given[number] else self._kinds.with_reference(row)

        reader = ProblemReader(
            replace(rows, items=Reopened(problem_rows)), config, self._kinds.rewards.reference_check
        )
        return ProblemSet(problem for problem in reader if problem.skipped != _GIVEN)

    def _without_excluded(self, items: Iterable[Row], given: Sequence[bool], config: Any) -> list[bool]:
        overlaps = self._overlap_test(config)
        kept = [is_given and not overlaps(row) for row, is_given in zip(items, given, strict=True)]
        logger.warning("%d given rows overlap an excluded set, and are left out.", sum(given) - sum(kept))
        return kept

    def _overlap_test(self, config: Any) -> Callable[[Row], bool]:
        held_out = HeldOut(chain.from_iterable(read_held_out(each, config) for each in config.exclude))

        def overlaps(row: Row) -> bool:
            if isinstance(row, BadProblem):
                return False
            turns = [turn for turn in question_and_reply(row)[0] if turn["role"] == "user"]
            turns = turns or read_messages(row.get(self._kinds.text_column))
            return any(held_out.overlaps(Problem(0, messages=[turn]), config.instruction) for turn in turns)

        return overlaps


def _select(rows: Rows, items: Iterable[Row], kept: Sequence[bool]) -> Any:
    """Without the columns that only the other rows fill, since TRL tells a dataset's format by its columns."""
    if not any(kept):
        return None
    if rows.dataset is not None and all(kept):
        return rows.dataset
    chosen: Any = (row for row, keep in zip(items, kept, strict=True) if keep)
    if rows.dataset is not None:
        dataset = rows.dataset.select([number for number, keep in enumerate(kept) if keep])
    else:
        chosen = list(chosen)
        try:
            dataset = with_all_columns(chosen, rows.features)
        except (ValueError, TypeError) as error:
            raise InputError(f"The rows of {rows.name} that are not problems must have one format: {error}") from error
    return dataset.remove_columns(_empty_columns(chosen))


def _empty_columns(rows: Iterable[Any]) -> list[str]:
    is_empty: dict[str, bool] = {}
    for row in rows:
        is_empty |= {name: is_empty.get(name, True) and value is None for name, value in row.items()}
    return [name for name, empty in is_empty.items() if empty]


def _rows_of(batch: dict[str, list[Any]]) -> list[Row]:
    return [dict(zip(batch, cells, strict=True)) for cells in zip(*batch.values(), strict=True)]
