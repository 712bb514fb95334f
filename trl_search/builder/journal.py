"""The loop's memory in a recorded run: the log, and an eye on how the first rollouts turn out."""

import time
from collections import Counter

from trl_search.builder.progress import Progress
from trl_search.errors import RunError
from trl_search.problems.problem import Problem
from trl_search.record.log import LogReader, LogWriter
from trl_search.sampling.loop import Journal, Search
from trl_search.search.tree import Rollout, Verdict

TRIAL_ROLLOUTS = 200
NEARLY_ALL = 0.9


class RunJournal(Journal):
    def __init__(self, earlier: LogReader, log: LogWriter, progress: Progress, plan: str, processes: int):
        self._earlier, self._log, self._progress = earlier, log, progress
        self._plan, self._processes = plan, processes
        self._length_limit = 0
        self._open: Counter[str] = Counter()
        self._solved: set[str] = set()
        self._marked: set[str] = set()
        self._last = time.monotonic()

    def stored(self, problem: Problem) -> dict[int, Rollout]:
        history = self._earlier.history(problem.id)
        if self._plan in history.finished_under:
            self._marked.add(problem.id)
        return history.rollouts

    def started(self) -> None:
        self._last = self._progress.since = time.monotonic()

    def add(self, problem: Problem, rollout: Rollout, new_tokens: int) -> None:
        # Each line carries the time since the one before, so that a run's lines add up to its duration.
        now = time.monotonic()
        self._log.add_rollout(problem.id, rollout, (now - self._last) / self._processes)
        self._last = now
        self._count(problem.id, rollout.verdict is Verdict.RIGHT)
        self._open[problem.id] += 1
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
        counts, problem_id = self._progress.counts, search.problem.id
        if search.failure:
            self._log.add_failure(problem_id, search.failure)
        elif problem_id not in self._marked:
            self._log.mark_finished(problem_id, self._plan)
        self._count(problem_id, search.tree.root.wins > 0)
        counts.finished += 1
        counts.replayed += problem_id not in self._open
        counts.open_rollouts -= self._open.pop(problem_id, 0)
        self._solved.discard(problem_id)
        self._marked.discard(problem_id)

    def _count(self, problem_id: str, solved: bool) -> None:
        self._progress.counts.problems += problem_id not in self._open
        if solved and problem_id not in self._solved:
            self._solved.add(problem_id)
            self._progress.counts.solved += 1
