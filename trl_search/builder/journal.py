"""The loop's memory in a recorded run: the log, and an eye on how the first rollouts turn out."""

import time
from collections import Counter

from trl_search.builder.progress import Progress
from trl_search.errors import RunError
from trl_search.problems.problem import Problem
from trl_search.record.log import LogReader, LogWriter
from trl_search.rewards.calls import Grader
from trl_search.sampling.loop import Journal, Search
from trl_search.search.tree import Rollout, Verdict

TRIAL_ROLLOUTS = 200
NEARLY_ALL = 0.9


class RunJournal(Journal):
    def __init__(self, earlier: LogReader, log: LogWriter, progress: Progress, grader: Grader, processes: int):
        self._earlier, self._log, self._progress, self._grader = earlier, log, progress, grader
        self._processes = processes
        self._verdicts: Counter[Verdict] = Counter()
        self._length_limit = 0
        self._open: Counter[str] = Counter()
        self._solved: set[str] = set()
        self._last = time.monotonic()

    def stored(self, problem: Problem) -> dict[int, Rollout]:
        return self._earlier.history(problem.id).rollouts

    def started(self) -> None:
        self._last = self._progress.since = time.monotonic()

    def add(self, problem: Problem, rollout: Rollout, new_tokens: int) -> None:
        # Each line carries the time since the one before, so that a run's lines add up to its duration.
        now = time.monotonic()
        self._log.add_rollout(problem.id, rollout, (now - self._last) / self._processes)
        self._last = now
        self._count(problem.id, rollout.verdict is Verdict.RIGHT)
        self._open[problem.id] += 1
        self._progress.counts.open_rollouts += 1
        self._progress.counts.tokens += new_tokens
        if self._progress.error:
            raise self._progress.error
        self._verdicts[rollout.verdict] += 1
        self._length_limit = max(self._length_limit, rollout.length_limit)
        if self._verdicts.total() == TRIAL_ROLLOUTS:
            self._stop_if_futile()

    def finish(self, search: Search) -> None:
        counts, problem_id = self._progress.counts, search.problem.id
        if search.failure:
            self._log.add_failure(problem_id, search.failure)
        self._count(problem_id, search.tree.root.wins > 0)
        counts.problems += 1
        counts.replayed += problem_id not in self._open
        counts.open_rollouts -= self._open.pop(problem_id, 0)
        self._solved.discard(problem_id)

    def _count(self, problem_id: str, solved: bool) -> None:
        self._progress.counts.tried += problem_id not in self._open
        if solved and problem_id not in self._solved:
            self._solved.add(problem_id)
            self._progress.counts.solved += 1

    def _stop_if_futile(self) -> None:
        truncated, ungraded = self._verdicts[Verdict.TRUNCATED], self._verdicts[Verdict.UNGRADED]
        if truncated >= NEARLY_ALL * TRIAL_ROLLOUTS:
            raise RunError(
                f"{truncated} of the first {TRIAL_ROLLOUTS} rollouts were cut off. Raise `max_completion_length` from "
                f"{self._length_limit}, within the model's context, and run again: they go on from where they stopped."
            )
        if self._grader.error and ungraded >= NEARLY_ALL * (TRIAL_ROLLOUTS - truncated):
            raise RunError(
                f"The reward function failed on {ungraded} of the first {TRIAL_ROLLOUTS} rollouts, last with "
                f"{self._grader.error!r}. Mend it, judge them again with `trl-search export --regrade`, and run again."
            )
