"""The append-only log of rollouts: a JSON object a line, and a file a process."""

import json
import mmap
import os
import re
import sqlite3
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trl_search.errors import InputError
from trl_search.problems.problem import Problem
from trl_search.search.rows import RowRules
from trl_search.search.tree import Rollout, Step, Tree, Verdict

# Inside a JSON string a quote is escaped, so these match only a line's own keys, in whatever order they are.
_PROBLEM = re.compile(rb'"problem": *"([0-9a-f]{16})"')
_VERDICT = re.compile(rb'"verdict": *"([a-z]+)"')
_dumps = json.JSONEncoder(separators=(",", ":"), default=array.tolist).encode


@dataclass
class History:
    """Everything that the log holds of one problem."""

    rollouts: dict[int, Rollout] = field(default_factory=dict)
    failure: str | None = None
    seconds: float = 0.0
    finished_under: set[str] = field(default_factory=set)
    """The plans under which its strategy asked for no more."""

    def grow_tree(self, problem: Problem, rules: RowRules | None = None) -> Tree:
        tree = problem.new_tree(rules)
        for number in sorted(self.rollouts):
            tree.add(self.rollouts[number])
        return tree


class LogWriter:
    """Each rollout reaches the operating system at once, so killing the process loses none."""

    def __init__(self, folder: Path, rank: int):
        self._file = (folder / f"rollouts-{rank}.jsonl").open("ab")

    def add_rollout(self, problem_id: str, rollout: Rollout, seconds: float) -> None:
        fields = {name: getattr(rollout, name) for name in Rollout.__slots__}
        # The verdict is put early, where the reader finds it sooner.
        self._write({"problem": problem_id, "verdict": rollout.verdict, **fields, "seconds": round(seconds, 6)})

    def mark_finished(self, problem_id: str, plan: str) -> None:
        """It goes out with the next line. If it is lost, resuming makes it again."""
        self._file.write(_dumps({"problem": problem_id, "finished": plan}).encode() + b"\n")

    def add_failure(self, problem_id: str, reason: str) -> None:
        self._write({"problem": problem_id, "failure": reason})

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def _write(self, entry: dict[str, Any]) -> None:
        self._file.write(_dumps(entry).encode() + b"\n")
        self._file.flush()


def drop_torn_lines(folder: Path) -> None:
    """Cut off the half line that a kill or a full disk may have left, before anything is appended to it."""
    for path in folder.glob("rollouts-*.jsonl"):
        if path.stat().st_size:
            with path.open("r+b") as file:
                with mmap.mmap(file.fileno(), 0) as content:
                    end = content.rfind(b"\n") + 1
                file.truncate(end)


class LogReader:
    """The log as it was on opening, by problem. The index is a temporary database, so memory stays flat."""

    def __init__(self, folder: Path):
        self._files = [path.open("rb") for path in sorted(folder.glob("rollouts-*.jsonl"))]
        self._index = sqlite3.connect("")
        self._index.execute("CREATE TABLE lines (problem BLOB, file INTEGER, offset INTEGER, verdict BLOB)")
        self._index.executemany("INSERT INTO lines VALUES (?, ?, ?, ?)", self._scan())
        self._index.execute("CREATE INDEX by_problem ON lines (problem, file, offset, verdict)")

    def history(self, problem_id: str) -> History:
        history = History()
        for file, offset in self._index.execute(
            "SELECT file, offset FROM lines WHERE problem = ?", [problem_id.encode()]
        ):
            self._files[file].seek(offset)
            try:
                _apply(history, json.loads(self._files[file].readline()))
            except (ValueError, TypeError, KeyError) as error:
                raise self._damaged(file, offset) from error
        return history

    def has_rollouts(self, problem_id: str) -> bool:
        query = "SELECT 1 FROM lines WHERE problem = ? AND verdict NOT NULL LIMIT 1"
        return self._index.execute(query, [problem_id.encode()]).fetchone() is not None

    def count(self, *verdicts: Verdict) -> int:
        """The lines with one of these verdicts."""
        counts = dict(self._index.execute("SELECT verdict, COUNT(*) FROM lines GROUP BY verdict"))
        return sum(counts.get(verdict.encode(), 0) for verdict in verdicts)

    def problems_with(self, verdict: Verdict) -> set[str]:
        query = "SELECT DISTINCT problem FROM lines WHERE verdict = ?"
        return {problem.decode() for (problem,) in self._index.execute(query, [verdict.encode()])}

    def generated_tokens(self) -> int:
        problems = self._index.execute("SELECT DISTINCT problem FROM lines WHERE verdict NOT NULL")
        histories = (self.history(problem.decode()) for (problem,) in problems)
        return sum(rollout.generated_tokens for history in histories for rollout in history.rollouts.values())

    def close(self) -> None:
        self._index.close()
        for file in self._files:
            file.close()

    def _scan(self) -> Iterator[tuple[bytes, int, int, bytes | None]]:
        for number, file in enumerate(self._files):
            offset = 0
            for line in file:
                if not line.endswith(b"\n"):
                    break
                if not (problem := _PROBLEM.search(line)):
                    raise self._damaged(number, offset)
                verdict = _VERDICT.search(line)
                yield problem[1], number, offset, verdict and verdict[1]
                offset += len(line)

    def _damaged(self, file: int, offset: int) -> InputError:
        return InputError(f"{self._files[file].name} is damaged at byte {offset}. Delete that line.")


def _apply(history: History, entry: dict[str, Any]) -> None:
    del entry["problem"]
    if "failure" in entry:
        history.failure = entry["failure"]
    elif "finished" in entry:
        history.finished_under.add(entry["finished"])
    else:
        history.seconds += entry.pop("seconds")
        entry["steps"] = [Step(text, array("i", ids)) for text, ids in entry["steps"]]
        entry["verdict"] = Verdict(entry["verdict"])
        rollout = Rollout(**entry)
        earlier = history.rollouts.get(rollout.number)
        if earlier is None or _progress(earlier) <= _progress(rollout):
            history.rollouts[rollout.number] = rollout


def _progress(rollout: Rollout) -> tuple[int, bool, int]:
    """A rollout is logged again when it goes on under a higher limit, or a reward that had failed grades it."""
    return rollout.length_limit, rollout.reward is not None, len(rollout.scores)
