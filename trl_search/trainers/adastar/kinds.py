"""Whether a row of an SFT dataset is a problem, which is self-taught, or is trained on as given."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import batched
from typing import Any

from trl_search.answers.extract import find_statement
from trl_search.answers.reference import read_reference, reference_text
from trl_search.engines.model import ModelSource
from trl_search.errors import BadProblem
from trl_search.messages import Messages, content_text
from trl_search.problems.conversation import as_conversation, is_conversation, read_messages
from trl_search.problems.layout.choose import VERL_ANSWER
from trl_search.problems.names import ANSWER, OTHER_ANSWER, cell, fold, is_filled, names_a_problem
from trl_search.problems.problem import Problem
from trl_search.problems.sources.rows import Row
from trl_search.rewards.rewards import RewardFuncs, Rewards
from trl_search.search.tree import Rollout, Step, Tree, Verdict

_CONVERSATIONS = ("messages", "conversations", "conversation")
_REFERENCES = (*(name for name in ANSWER if name != "completion"), *OTHER_ANSWER, VERL_ANSWER)


class RowKinds:
    """`args` is an `AdaSTaRConfig`. With `takes_any_row`, the user's own code makes training text of a row."""

    def __init__(self, args: Any, reward_func: RewardFuncs, model: ModelSource, takes_any_row: bool):
        self._args, self._model, self._takes_any_row = args, model, takes_any_row
        self.text_column = args.dataset_text_field
        self.rewards = Rewards(reward_func, args)  # Not the trainer's: failures here say nothing of their health.

    def which_are_given(self, items: Iterable[Row]) -> list[bool]:
        given: list[bool] = []
        for batch in batched(items, 256, strict=False):
            trainable: dict[int, Any] = {place: row for place, row in enumerate(batch) if self.is_trainable(row)}
            questions = {place: row for place, row in trainable.items() if self._has_question(row)}
            problems = dict(zip(questions, self._are_problems(list(questions.values())), strict=True))
            given += [place in trainable and not problems.get(place) for place in range(len(batch))]
        return given

    def _are_problems(self, rows: list[dict[str, Any]]) -> list[bool]:
        if self.rewards.reference_check or not rows:
            return [self._reference(row) is not None for row in rows]
        # The user's own reward applies to a row if it gives the row's own completion a number.
        is_plain, gradings = self._model.is_plain and not self._args.chat_template_path, []
        with self.rewards:
            for row in rows:
                question, reply = question_and_reply(row)
                problem = Problem(0, messages=question, answer=self._reference(row), columns=row)
                step = Step(reply, self._model.tokenizer.encode(reply, add_special_tokens=False))
                rollout = Rollout(0, None, 0, [step], Verdict.UNGRADED)
                gradings.append(self.rewards.start(problem, Tree().root, rollout, is_plain))
            for grading in gradings:
                self.rewards.finish(grading)
        return [grading.rollout.verdict is not Verdict.UNGRADED for grading in gradings]

    def _reference(self, row: dict[str, Any]) -> Any:
        """That of a reference column, or else a completion that marks its final answer."""
        if (reference := self._column_reference(row)) is not None:
            return reference
        reply = question_and_reply(row)[1]
        with suppress(BadProblem):
            if (statement := find_statement(reply)) and statement.marked and read_reference(reply):
                return reply
        return None

    def _column_reference(self, row: dict[str, Any]) -> Any:
        """The first that the rewards can use."""
        for name in _reference_columns(tuple(row), self._args.answer_column):
            with suppress(BadProblem):
                if is_filled(reference := cell(row, name)):
                    (self.rewards.reference_check or bool)(reference)
                    return reference
        return None

    def with_reference(self, row: Row) -> Row:
        """Where the reader looks first, since another row may have that column."""
        if isinstance(row, BadProblem) or not (reply := question_and_reply(row)[1]):
            return row
        if (reference := self._column_reference(row)) is not None and reference != reply:
            return row
        return row | {self._args.answer_column or "answer": reply}

    def is_trainable(self, row: Row) -> bool:
        if isinstance(row, BadProblem):
            return False
        if self._takes_any_row or is_filled(row.get("input_ids")) or row.get(self.text_column) is not None:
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

    def is_plain_sft(self, row: dict[str, Any]) -> bool:
        """Whether no row with these columns can be a problem, which saves reading them all."""
        return self.is_trainable(row) and not self._has_question(dict.fromkeys(row, True))


def worked_solution(problem: Problem) -> list[Any]:
    """The places where a problem's row may have one."""
    return [cell(problem.columns, "solution"), question_and_reply(problem.columns)[1], problem.answer]


def question_and_reply(row: dict[str, Any]) -> tuple[Messages, str]:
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
