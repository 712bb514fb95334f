"""One progress bar for all processes."""

import threading
import time
from dataclasses import astuple, dataclass
from typing import Any, Self

from tqdm.auto import tqdm

from trl_search.builder.team import Team
from trl_search.errors import RunError

INTERVAL = 0.5


@dataclass
class Counts:
    problems: int = 0
    solved: int = 0
    replayed: int = 0
    """Problems that an earlier run had finished, which say nothing of the time left."""
    tokens: int = 0
    finished_processes: int = 0
    failed_processes: int = 0


class Progress:
    """Update `counts` at will. Leaving the context waits until every process has left its own."""

    def __init__(self, team: Team, total: int):
        self.counts = Counts()
        self.since = time.monotonic()
        self.error: RunError | None = None
        """Set when another process has failed."""
        self._team, self._leaving = team, threading.Event()
        layout = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} problems{postfix}"
        self._bar = tqdm(
            total=total, bar_format=layout, dynamic_ncols=True, **({} if team.is_main else {"disable": True})
        )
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
        while True:
            self._leaving.wait(INTERVAL)
            try:
                counts = Counts(*self._team.total(astuple(self.counts)))
            except RunError as error:
                self.error = error
                return
            self._show(counts)
            if counts.failed_processes:
                self.error = RunError("Another process of this job has stopped; see its error.")
            if counts.failed_processes or counts.finished_processes == self._team.size:
                return

    def _show(self, counts: Counts) -> None:
        seconds, searched = max(time.monotonic() - self.since, 1e-9), counts.problems - counts.replayed
        left = tqdm.format_interval(seconds / searched * (self._bar.total - counts.problems)) if searched else "?"
        solved = f"{counts.solved / counts.problems:.0%}" if counts.problems else "none"
        self._bar.n = counts.problems
        self._bar.set_postfix_str(f"{solved} solved, {counts.tokens / seconds:,.0f} tokens/s, {left} left")
