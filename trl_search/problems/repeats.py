"""Rows with the same prompt: repeats if their references agree, and otherwise conflicts."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from trl_search.answers.check import check_answer
from trl_search.answers.reference import read_reference, reference_text
from trl_search.errors import BadProblem
from trl_search.problems.layout.columns import Columns
from trl_search.problems.names import cell, is_filled, may_hold_the_solution
from trl_search.problems.problem import Problem

REPEATED, CONFLICTING = "it repeats row", "it is in a conflict"


@dataclass
class Conflicts:
    first: int
    other: int
    """Two rows that conflict."""
    rows: int = 0

    def are_many(self, among: int) -> bool:
        """More than mistakes in the data explain: the prompts probably lack something."""
        return self.rows >= min(among, max(10, among / 20), max(6, among / 2))

    def explain(self, rows: Iterable[Any], columns: Columns, source: str) -> str:
        message = (
            f"{self.rows:,} rows of {source} have the prompt of another row and a conflicting reference, such as rows "
            f"{self.first} and {self.other}, reading {columns}."
        )
        if columns.unused:
            one, other = islice(rows, self.first - 1, self.other, self.other - self.first)
            differing = [name for name in columns.unused if cell(one, name) != cell(other, name)]
            parts = [name for name in differing if not may_hold_the_solution(name)]
            example = max(parts, key=lambda name: len(str(cell(one, name))), default="column")
            message += (
                f" A part of the question may be in an unused column: {', '.join(map(repr, columns.unused))}. "
                f"Add it with `prompt_template`, as in '{{{example}}} {columns.as_template()}'."
            )
        return f"{message} If the prompts are whole, correct those rows or name other references in `answer_column`."


class SkippedRows:
    """Why each row is skipped. It is kept on disk, so that memory does not grow with the input.

    Unless `needs_reference`, a column of solutions is not held against a row: they may be programs, and all right.
    """

    def __init__(self, needs_reference: bool):
        self._needs_reference = needs_reference
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript("""
            CREATE TABLE seen (id TEXT PRIMARY KEY, row INTEGER, answer BLOB) WITHOUT ROWID;
            CREATE TABLE skipped (row INTEGER PRIMARY KEY, reason BLOB);
            CREATE TABLE repeats (row INTEGER PRIMARY KEY, first INTEGER);
            CREATE TABLE conflicts (first INTEGER PRIMARY KEY, other INTEGER);
        """)

    def add(self, problem: Problem) -> None:
        """Every row is added, in order, and then `settle` is called."""
        if problem.skipped:
            self._skip(problem.row, problem.skipped)
            return
        entry = problem.id, problem.row, pickle.dumps(_comparable(problem.answer))
        if self._db.execute("INSERT OR IGNORE INTO seen VALUES (?, ?, ?)", entry).rowcount:
            return
        first, answer = self._db.execute("SELECT row, answer FROM seen WHERE id = ?", [problem.id]).fetchone()
        self._db.execute("INSERT INTO repeats VALUES (?, ?)", (problem.row, first))
        known = self._db.execute("SELECT 1 FROM conflicts WHERE first = ?", [first]).fetchone()
        if not known and not self._agree(pickle.loads(answer), _comparable(problem.answer)):
            self._db.execute("INSERT INTO conflicts VALUES (?, ?)", (first, problem.row))

    def settle(self) -> Conflicts | None:
        """Skip the repeats, and every row of each conflict."""
        conflicts = None
        for row, first, other in self._db.execute("""
            SELECT first, first, other FROM conflicts
            UNION ALL SELECT row, first, other FROM repeats LEFT JOIN conflicts USING (first)
        """):
            if other is None:
                self._skip(row, f"{REPEATED} {first}")
                continue
            self._skip(row, f"{CONFLICTING}: rows {first} and {other} have its prompt and different references")
            conflicts = conflicts or Conflicts(first, other)
            conflicts.rows += 1
        return conflicts

    def __len__(self) -> int:
        return self._db.execute("SELECT COUNT(*) FROM skipped").fetchone()[0]

    def __iter__(self) -> Iterator[tuple[int, str]]:
        for row, reason in self._db.execute("SELECT row, reason FROM skipped ORDER BY row"):
            yield row, pickle.loads(reason)

    def _skip(self, row: int, reason: str) -> None:
        # Pickled, since a reason may quote half of a Unicode character, which SQLite refuses.
        self._db.execute("INSERT INTO skipped VALUES (?, ?)", (row, pickle.dumps(reason)))

    def _agree(self, first: Any, second: Any) -> bool:
        if first == second or first is None or second is None:
            return True
        if not isinstance(first, str) or not isinstance(second, str):
            return False
        try:
            one, other = read_reference(first), read_reference(second)
        except BadProblem:
            return not self._needs_reference or first.casefold().split() == second.casefold().split()
        return (
            one.normal == other.normal
            or check_answer(rf"\boxed{{{one.text}}}", second)
            or check_answer(rf"\boxed{{{other.text}}}", first)
        )


def _comparable(answer: Any) -> Any:
    try:
        return reference_text(answer) if is_filled(answer) else None
    except BadProblem:  # It has fields, which only the user's own reward understands.
        return answer
