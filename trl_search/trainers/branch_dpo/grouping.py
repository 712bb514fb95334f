from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import torch
from torch.utils.data import Sampler


class GroupSampler(Sampler[int]):
    """Shuffles whole groups of rows, anew each epoch, and keeps a group's rows next to each other."""

    def __init__(self, keys: Iterable[Hashable], seed: int):
        groups = defaultdict(list)
        for index, key in enumerate(keys):
            groups[key].append(index)
        self.groups, self.seed, self.epoch = list(groups.values()), seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return sum(map(len, self.groups))

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self.seed + self.epoch)
        for group in torch.randperm(len(self.groups), generator=generator).tolist():
            yield from self.groups[group]
