"""The progress of all processes together: a bar on a terminal, a line a minute in a log, and a tracker's curves."""

import math
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, Self

from tqdm.auto import tqdm

from trl_search.builder.ranks import Ranks
from trl_search.builder.tracking import Trackers
from trl_search.engines.base import Engine
from trl_search.errors import RunError
from trl_search.search.tally import Tally

LOG_FILE = "progress.log"
BAR_SECONDS, TRACKER_SECONDS, LINE_SECONDS = 0.5, 10, 60


@dataclass
class Counts(Tally):
    finished: int = 0
    replayed: int = 0
    """Finished by an earlier run, which says nothing of the time left."""
    open_rollouts: int = 0
    """Of unfinished problems."""
    open_tokens: int = 0
    """Of rollouts that are still being sampled or graded."""
    finished_processes: int = 0
    failed_processes: int = 0

    @property
    def tokens(self) -> int:
        return self.generated_tokens + self.open_tokens


@dataclass(frozen=True)
class Workload:
    """The most that a job may have to do."""

    problems: int
    rollouts: int
    """For each problem."""
    length: int
    """Of each rollout."""
    tokens: float = math.inf
    """What is left of `max_total_tokens`."""

    def share_done(self, counts: Counts) -> float:
        return min(1.0, max(self._share_of_problems(counts), counts.tokens / max(1, self.tokens)))

    def seconds_left(self, counts: Counts, seconds: float) -> float | None:
        """Unknown until a rollout has ended, which is the first sign of how long they are."""
        if self.share_done(counts) == 1:
            return 0.0
        if not counts.rollouts or (searched := self._share_of_problems(counts) - counts.replayed / self.problems) <= 0:
            return None
        return seconds * min((1 - self._share_of_problems(counts)) / searched, self.tokens / max(1, counts.tokens) - 1)

    def _share_of_problems(self, counts: Counts) -> float:
        """Hundreds of trees grow at once, so half-grown trees and half-written rollouts count for their part."""
        open_problems = (counts.open_rollouts + counts.open_tokens / self.length) / self.rollouts
        return (counts.finished + open_problems) / self.problems


class Progress:
    """Update `counts` at will. Leaving the context waits until every process has left its own."""

    def __init__(self, ranks: Ranks, workload: Workload, engine: Engine, folder: Path, trackers: Trackers):
        self.counts = Counts()
        self.since = time.monotonic()
        self.error: RunError | None = None
        """Set when another process has failed."""
        self._ranks, self._workload, self._folder, self._trackers = ranks, workload, folder, trackers
        self._engine, self._sampled_before, self._sampled = engine, engine.tokens_drawn(), 0
        self._line_at = self._tracked_at = -math.inf
        # With `None`, there is no bar unless it has a terminal or a notebook to redraw itself in.
        hidden = None if ranks.is_main and not os.environ.get("TQDM_DISABLE") else True
        self._bar = tqdm(total=1, bar_format="{percentage:3.0f}%|{bar}| {desc}", dynamic_ncols=True, disable=hidden)
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        self.counts.finished_processes, self.counts.failed_processes = 1, int(failure is not None)
        self._leaving.set()
        self._thread.join()
        self._bar.close()
        if self.error and not failure:
            raise self.error

    def _follow(self) -> None:
        ended = False
        while not ended:
            self._leaving.wait(BAR_SECONDS)
            own = self._own_counts()
            try:
                counts = Counts(*self._ranks.total(astuple(own)))
            except RunError as error:
                self.error = error
                return
            if counts.failed_processes:
                self.error = RunError("Another process of this job has stopped; see its error.")
            ended = bool(counts.failed_processes) or counts.finished_processes == self._ranks.size
            if self._ranks.is_main:
                self._show(counts, ended)

    def _own_counts(self) -> Counts:
        counts = replace(self.counts)
        # The engine is read while it works, and whatever that raises must not end a thread that others wait for.
        with suppress(Exception):
            self._sampled = max(self._sampled, self._engine.tokens_drawn() - self._sampled_before)
        counts.open_tokens = max(0, self._sampled - counts.generated_tokens)
        return counts

    def _show(self, counts: Counts, ended: bool) -> None:
        now = time.monotonic()
        seconds = max(now - self.since, 1e-9)
        done, status = self._workload.share_done(counts), self._status(counts, seconds, ended)
        if not self._bar.disable:
            self._bar.n = done
            self._bar.set_description_str(status)
        if ended or now - self._line_at >= LINE_SECONDS:
            self._line_at = now
            self._write_line(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {done:4.0%}  {status}")
        if counts.tokens and (ended or now - self._tracked_at >= TRACKER_SECONDS):
            self._tracked_at = now
            self._trackers.log(_metrics(counts, seconds), counts.tokens)

    def _status(self, counts: Counts, seconds: float, ended: bool) -> str:
        problems = f"{counts.finished:,}/{self._workload.problems:,} problems"
        if not counts.tokens and not ended:
            return f"{problems}, waiting for the first tokens ({tqdm.format_interval(seconds)})"
        left = 0 if ended else self._workload.seconds_left(counts, seconds)
        solved = f"{counts.solved / counts.problems:.0%} solved, " if counts.problems else ""
        return (
            f"{problems}, {solved}{counts.tokens:,} tokens, "
            f"{counts.tokens / seconds:,.0f} tokens/s, {'?' if left is None else tqdm.format_interval(left)} left"
        )

    def _write_line(self, line: str) -> None:
        with suppress(OSError):  # A full disk is for the log of rollouts to report. The other processes wait for us.
            if self._bar.disable:
                print(line, file=sys.stderr, flush=True)
            with (self._folder / LOG_FILE).open("a", encoding="utf-8") as file:
                print(line, file=file)


def _metrics(counts: Counts, seconds: float) -> dict[str, float]:
    metrics = {"finished_problems": counts.finished, "tokens_per_second": counts.tokens / seconds}
    if counts.rollouts:
        metrics |= {
            "solved": counts.solved / counts.problems,
            "accuracy": counts.correct / counts.rollouts,
            "truncated": counts.truncated / counts.rollouts,
            "ungraded": counts.ungraded / counts.rollouts,
            "tokens_per_rollout": counts.generated_tokens / counts.rollouts,
        }
    return {f"search/{name}": value for name, value in metrics.items()}
