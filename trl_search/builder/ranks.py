"""The processes of one `accelerate launch` or `torchrun`. They share counts here, and all else through the folder."""

import os
from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from typing import Any

from trl_search.errors import RunError

# A process may be any amount slower than the others. A dead one closes its sockets, which ends the wait at once.
FOREVER = timedelta(days=20)


class Ranks:
    def __init__(self) -> None:
        self.size = int(os.environ.get("WORLD_SIZE", 1))
        self.rank = int(os.environ["RANK"]) if self.size > 1 else 0
        if self.size > 1:
            from torch import distributed

            # Not torch's default group, which vLLM and the trainers set up for themselves.
            store, _, _ = next(distributed.rendezvous("env://", self.rank, self.size))
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
            store = distributed.PrefixStore(f"trl-search-{attempt}", store)
            self._group: Any = distributed.ProcessGroupGloo(store, self.rank, self.size, FOREVER)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def total(self, counts: Sequence[int]) -> list[int]:
        """Wait for every process to call this, and add up their counts."""
        if self.size == 1:
            return list(counts)
        import torch

        tensor = torch.tensor(counts)
        _finish(self._group.allreduce([tensor]))
        return tensor.tolist()

    def wait(self) -> None:
        if self.size > 1:
            _finish(self._group.barrier())


def _finish(collective: Any) -> None:
    try:
        collective.wait()
    except RuntimeError as error:
        raise RunError("Another process of this job has died. Run the same command again to resume.") from error


@cache
def join_ranks() -> Ranks:
    return Ranks()
