"""The loop's memory in a recorded run: the log, and an eye on how the first rollouts turn out."""

import time
from dataclasses import dataclass

from trl_search.builder.progress import Progress
from trl_search.errors import RunError
from trl_search.problems.problem import Problem
from trl_search.record.log import History, LogReader, LogWriter
from trl_search.sampling.loop import Journal, Search
from trl_search.search.tree import Rollout, Verdict

TRIAL_ROLLOUTS = 200
NEARLY_ALL = 0.9


@dataclass
class _Entry:
    """A problem that is being searched."""

    earlier: History
    log: LogWriter
    plan: str
    new_rollouts: int = 0
    solved: bool = False


class RunJournal(Journal):
    def __init__(self, progress: Progress, processes: int):
        self._progress, self._processes = progress, processes
        self._entries: dict[int, _Entry] = {}
        """By the problem's `id()`, since two test sets may hold the same problem."""
        self._length_limit = 0
        self._last = time.monotonic()

    def open(self, problem: Problem, earlier: LogReader, log: LogWriter, plan: str) -> Problem:
        """Say which run a problem belongs to, before the loop gets it."""
        self._entries[id(problem)] = _Entry(earlier.history(problem.id), log, plan)
        return problem

    def stored(self, problem: Problem) -> dict[int, Rollout]:
        return self._entries[id(problem)].earlier.rollouts

    def started(self) -> None:
        self._last = self._progress.since = time.monotonic()

    def add(self, problem: Problem, rollout: Rollout, new_tokens: int) -> None:
        # Each line carries the time since the one before, so that a run's lines add up to its duration.
        entry, now = self._entries[id(problem)], time.monotonic()
        entry.log.add_rollout(problem.id, rollout, (now - self._last) / self._processes)
        self._last = now
        self._count(entry, rollout.verdict is Verdict.RIGHT)
        entry.new_rollouts += 1
        counts = self._progress.counts
        counts.add_rollout(rollout)
        counts.generated_tokens -= rollout.generated_tokens - new_tokens  # Those of an earlier run.
        counts.open_rollouts += 1
        if self._progress.error:
            raise self._progress.error
        self._length_limit = max(self._length_limit, rollout.length_limit)
        if counts.rollouts == TRIAL_ROLLOUTS and counts.truncated >= NEARLY_ALL * TRIAL_ROLLOUTS:
            raise RunError(
                f"{counts.truncated} of the first {TRIAL_ROLLOUTS} rollouts were cut off. Raise "
                f"`max_completion_length` from {self._length_limit}, within the model's context, and run again: they "
                "go on from where they stopped."
            )

    def finish(self, search: Search) -> None:
        counts, entry = self._progress.counts, self._entries.pop(id(search.problem))
        if search.failure:
            entry.log.add_failure(search.problem.id, search.failure)
        elif entry.plan not in entry.earlier.finished_under:
            entry.log.mark_finished(search.problem.id, entry.plan)
        self._count(entry, search.tree.root.wins > 0)
        counts.finished += 1
        counts.replayed += not entry.new_rollouts
        counts.open_rollouts -= entry.new_rollouts

    def _count(self, entry: _Entry, solved: bool) -> None:
        self._progress.counts.problems += not entry.new_rollouts
        self._progress.counts.solved += solved and not entry.solved
        entry.solved |= solved
