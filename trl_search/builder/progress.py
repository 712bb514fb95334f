"""One progress bar for all processes."""

import threading
import time
from dataclasses import astuple, dataclass
from typing import Any, Self

from tqdm.auto import tqdm

from trl_search.builder.ranks import Ranks
from trl_search.errors import RunError
from trl_search.search.tally import Tally

INTERVAL = 0.5


@dataclass
class Counts(Tally):
    finished: int = 0
    replayed: int = 0
    """Finished by an earlier run, which says nothing of the time left."""
    open_rollouts: int = 0
    """Of unfinished problems."""
    finished_processes: int = 0
    failed_processes: int = 0


class Progress:
    """Update `counts` at will. Leaving the context waits until every process has left its own."""

    def __init__(self, ranks: Ranks, total: int, max_rollouts: int):
        self._total, self._max_rollouts = total, max_rollouts
        self.counts = Counts()
        self.since = time.monotonic()
        self.error: RunError | None = None
        """Set when another process has failed."""
        self._ranks, self._leaving = ranks, threading.Event()
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        hidden: dict[str, Any] = {} if ranks.is_main else {"disable": True}
        self._bar = tqdm(total=total, bar_format=layout, dynamic_ncols=True, **hidden)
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
                counts = Counts(*self._ranks.total(astuple(self.counts)))
            except RunError as error:
                self.error = error
                return
            self._show(counts)
            if counts.failed_processes:
                self.error = RunError("Another process of this job has stopped; see its error.")
            if counts.failed_processes or counts.finished_processes == self._ranks.size:
                return

    def _show(self, counts: Counts) -> None:
        seconds = max(time.monotonic() - self.since, 1e-9)
        # Hundreds of trees grow at once, so the half-grown ones count for their part.
        done = min(self._total, counts.finished + counts.open_rollouts / self._max_rollouts)
        searched = done - counts.replayed
        left = tqdm.format_interval(seconds / searched * (self._total - done)) if searched > 0 else "?"
        self._bar.n = done
        self._bar.set_description_str(
            f"{counts.finished:,}/{self._total:,} problems, {counts.solved / max(1, counts.problems):.0%} solved, "
            f"{counts.generated_tokens / seconds:,.0f} tokens/s, {left} left"
        )
