"""A hard limit on generated tokens."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass
class Budget:
    left: float = math.inf
    """Neither spent nor set aside for a request in flight."""
    typical_length: float = 0.0
    """Of a rollout. It starts as the length limit, and follows what comes back."""
    _reserved: int = 0
    _settled: int = 8

    def covers(self, rollouts_to_come: Iterable[int]) -> bool:
        """Whether tokens are likely to be left for another tree, once the started ones have theirs."""
        return self.left == math.inf or self.left + self._reserved > sum(rollouts_to_come) * self.typical_length

    def reserve(self, tokens: int) -> bool:
        if tokens > self.left:
            return False
        self.left -= tokens
        self._reserved += tokens
        return True

    def settle(self, reserved: int, used: int) -> None:
        self.left += reserved - used
        self._reserved -= reserved
        self._settled += 1
        self.typical_length += (used - self.typical_length) / self._settled
