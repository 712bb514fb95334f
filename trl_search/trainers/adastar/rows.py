"""Tell the problems in an SFT dataset, which are self-taught, from the rows that are trained on as given."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import batched, chain, islice
from typing import Any

from datasets import Dataset, IterableDataset

from trl_search.answers.extract import find_statement
from trl_search.answers.reference import read_reference, reference_text
from trl_search.engines.model import ModelSource
from trl_search.errors import BadProblem, InputError
from trl_search.messages import Messages, content_text
from trl_search.problems.conversation import as_conversation, is_conversation, read_messages
from trl_search.problems.held_out import read_held_out
from trl_search.problems.layout.choose import VERL_ANSWER
from trl_search.problems.names import ANSWER, OTHER_ANSWER, cell, fold, is_filled, names_a_problem
from trl_search.problems.overlap.index import HeldOut
from trl_search.problems.problem import Problem
from trl_search.problems.reader import LOOK_AHEAD, ProblemReader
from trl_search.problems.sources.replay import Reopened
from trl_search.problems.sources.rows import Row, Rows, open_rows
from trl_search.problems.store import ProblemSet
from trl_search.rewards.rewards import RewardFuncs, Rewards
from trl_search.search.tree import Rollout, Step, Tree, Verdict

logger = logging.getLogger(__name__)

_GIVEN = "it is trained on as given"
_CONVERSATIONS = ("messages", "conversations", "conversation")
_REFERENCES = (*(name for name in ANSWER if name != "completion"), *OTHER_ANSWER, VERL_ANSWER)


@dataclass
class SortedRows:
    problems: ProblemSet | None
    given: Any
    """A dataset or a stream, for TRL to prepare. `None` if there are no such rows."""
    given_count: int
    """Of a stream, those among the rows that were read for problems."""


class RowSorter:
    """`args` is an `AdaSTaRConfig`. With `takes_any_row`, the user's own code makes training text of a row."""

    def __init__(self, args: Any, reward_func: RewardFuncs, model: ModelSource, takes_any_row: bool):
        self._args, self._model, self._takes_any_row = args, model, takes_any_row
        self._rewards = Rewards(reward_func, args)  # Not the trainer's: failures here say nothing of their health.

    def sort(self, source: Any, config: Any, most_read: int | None = None) -> SortedRows:
        """`config` says how to read the problems. `most_read` is how many rows of a stream a run could use."""
        rows = open_rows(source)
        items = rows.repeatable()
        if isinstance(rows.dataset, IterableDataset):
            return self._sort_stream(rows, items, config, most_read)
        first = next(iter(items), None)
        if isinstance(rows.dataset, Dataset) and isinstance(first, dict) and self._is_plain_sft(first):
            given = [True] * len(rows.dataset)
        else:
            given = self._which_are_given(items)
        problems = None if given and all(given) else self._read(rows, items, given, config)
        if config.exclude:
            given = [
                kept and not overlaps for kept, overlaps in zip(given, self._overlaps(items, config), strict=True)
            ]
        return SortedRows(problems, _select(rows, items, given), sum(given))

    def with_completions(self, source: Any) -> Any:
        """The rows that `SFTTrainer` could take, problems or not."""
        rows = open_rows(source)
        items = rows.repeatable()
        if isinstance(rows.dataset, IterableDataset):
            return rows.dataset if all(map(self._is_trainable, islice(items, LOOK_AHEAD))) else None
        return _select(rows, items, list(map(self._is_trainable, items)))

    def _sort_stream(self, rows: Rows, items: Iterable[Row], config: Any, most_read: int | None) -> SortedRows:
        """Its first rows tell whether it has problems, other rows or both."""
        stream, head = rows.dataset, self._which_are_given(islice(items, LOOK_AHEAD))
        if not any(head):
            return SortedRows(self._read(rows, items, [], config), None, 0)
        if config.exclude:
            overlaps = self._overlap_test(config)
            stream = stream.filter(lambda row: not overlaps(row))
        if all(head):
            return SortedRows(None, stream, len(head))
        read = Reopened(lambda: islice(items, most_read and max(most_read, LOOK_AHEAD)))
        given = self._which_are_given(read)
        stream = stream.filter(lambda batch: self._which_are_given(_rows_of(batch)), batched=True, batch_size=256)
        empty = _empty_columns(row for row, kept in zip(read, given, strict=True) if kept)
        return SortedRows(self._read(rows, read, given, config), stream.remove_columns(empty), sum(given))

    def _read(self, rows: Rows, items: Iterable[Row], given: Sequence[bool], config: Any) -> ProblemSet:
        """The other rows keep their places, so that a message gives the row's true number."""

        def problem_rows() -> Iterator[Row]:
            for number, row in enumerate(items):
                yield BadProblem(_GIVEN) if number < len(given) and given[number] else self._with_reference(row)

        reader = ProblemReader(replace(rows, items=Reopened(problem_rows)), config, self._rewards.reference_check)
        return ProblemSet(problem for problem in reader if problem.skipped != _GIVEN)

    def _which_are_given(self, items: Iterable[Row]) -> list[bool]:
        given: list[bool] = []
        for batch in batched(items, 256, strict=False):
            trainable: dict[int, Any] = {place: row for place, row in enumerate(batch) if self._is_trainable(row)}
            questions = {place: row for place, row in trainable.items() if self._has_question(row)}
            problems = dict(zip(questions, self._are_problems(list(questions.values())), strict=True))
            given += [place in trainable and not problems.get(place) for place in range(len(batch))]
        return given

    def _are_problems(self, rows: list[dict[str, Any]]) -> list[bool]:
        if self._rewards.reference_check or not rows:
            return [self._reference(row) is not None for row in rows]
        # The user's own reward applies to a row if it gives the row's own completion a number.
        is_plain, gradings = self._model.is_plain and not self._args.chat_template_path, []
        with self._rewards:
            for row in rows:
                question, reply = _question_and_reply(row)
                problem = Problem(0, messages=question, answer=self._reference(row), columns=row)
                step = Step(reply, self._model.tokenizer.encode(reply, add_special_tokens=False))
                rollout = Rollout(0, None, 0, [step], Verdict.UNGRADED)
                gradings.append(self._rewards.start(problem, Tree().root, rollout, is_plain))
            for grading in gradings:
                self._rewards.finish(grading)
        return [grading.rollout.verdict is not Verdict.UNGRADED for grading in gradings]

    def _reference(self, row: dict[str, Any]) -> Any:
        """That of a reference column if the rewards can use it, or else a completion that marks its final answer."""
        for name in _reference_columns(tuple(row), self._args.answer_column):
            with suppress(BadProblem):
                if is_filled(reference := cell(row, name)):
                    (self._rewards.reference_check or bool)(reference)
                    return reference
        reply = _question_and_reply(row)[1]
        with suppress(BadProblem):
            if (statement := find_statement(reply)) and statement.marked and read_reference(reply):
                return reply
        return None

    def _with_reference(self, row: Row) -> Row:
        """Where the reader looks first, since another row may have that column."""
        if isinstance(row, BadProblem) or not (reply := _question_and_reply(row)[1]):
            return row
        if (reference := self._reference(row)) is not None and reference != reply:
            return row
        return row | {self._args.answer_column or "answer": reply}

    def _is_trainable(self, row: Row) -> bool:
        if isinstance(row, BadProblem):
            return False
        if (
            self._takes_any_row
            or is_filled(row.get("input_ids"))
            or row.get(self._args.dataset_text_field) is not None
        ):
            return True
        if row.get("prompt") is not None:
            return row.get("completion") is not None
        turns = row.get("messages") or row.get("conversations") or []
        return is_conversation(turns) and any(
            turn.get("role", turn.get("from")) in ("assistant", "gpt") for turn in turns
        )

    def _has_question(self, row: dict[str, Any]) -> bool:
        return bool(self._args.problem_column or self._args.prompt_template) or any(
            names_a_problem(name) and is_filled(value) for name, value in row.items()
        )

    def _is_plain_sft(self, row: dict[str, Any]) -> bool:
        """Whether no row with these columns can be a problem, which saves reading them all."""
        return self._is_trainable(row) and not self._has_question(dict.fromkeys(row, True))

    def _overlaps(self, items: Iterable[Row], config: Any) -> list[bool]:
        overlaps = list(map(self._overlap_test(config), items))
        logger.warning("%d rows overlap an excluded set, and are left out.", sum(overlaps))
        return overlaps

    def _overlap_test(self, config: Any) -> Callable[[Row], bool]:
        held_out = HeldOut(chain.from_iterable(read_held_out(each, config) for each in config.exclude))

        def overlaps(row: Row) -> bool:
            if isinstance(row, BadProblem):
                return False
            turns = [turn for turn in _question_and_reply(row)[0] if turn["role"] == "user"]
            turns = turns or read_messages(row.get(self._args.dataset_text_field))
            return any(held_out.overlaps(Problem(0, messages=[turn]), config.instruction) for turn in turns)

        return overlaps


def worked_solution(problem: Problem) -> list[Any]:
    """The places where a problem's row may have one."""
    return [cell(problem.columns, "solution"), _question_and_reply(problem.columns)[1], problem.answer]


def _question_and_reply(row: dict[str, Any]) -> tuple[Messages, str]:
    """Of a row in one of TRL's formats. What it lacks is empty."""
    with suppress(BadProblem):
        if is_filled(completion := row.get("completion")):
            return read_messages(row.get("prompt")), reference_text(as_conversation(completion))
        for name in _CONVERSATIONS:
            if is_conversation(turns := as_conversation(row.get(name))):
                *question, last = read_messages(turns)
                if last["role"] == "assistant":
                    return question, content_text(last["content"])
                return [*question, last], ""
    return [], ""


@cache
def _reference_columns(columns: tuple[str, ...], given: str | None) -> list[str]:
    present = set(map(fold, columns))
    return [given] if given else [name for name in _REFERENCES if fold(name.partition(".")[0]) in present]


def _select(rows: Rows, items: Iterable[Row], kept: Sequence[bool]) -> Any:
    """Without the columns that only the other rows fill, since TRL tells a dataset's format by its columns."""
    if not any(kept):
        return None
    if rows.dataset is not None and all(kept):
        return rows.dataset
    chosen: Any = Reopened(lambda: (row for row, keep in zip(items, kept, strict=True) if keep))
    if rows.dataset is not None:
        dataset = rows.dataset.select([number for number, keep in enumerate(kept) if keep])
    else:
        names = dict.fromkeys(name for row in chosen for name in row)
        try:
            dataset = Dataset.from_dict({name: [row.get(name) for row in chosen] for name in names}, rows.features)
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
