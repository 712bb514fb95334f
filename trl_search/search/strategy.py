from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from trl_search.search.tree import Node, Tree


@dataclass(frozen=True)
class Steering:
    """How one rollout differs from a plain continuation."""

    hint: bool = False
    """Show it the reference."""
    length_limit: int | None = None
    """Give it up when the whole solution has this many tokens."""
    opening: Sequence[int] = ()
    """Tokens of a given solution that it starts with."""


class Strategy(ABC):
    """Chooses what to sample next from a tree alone, so that any search can be replayed, resumed and sharded."""

    max_rollouts: int
    """About the most that it draws for one problem."""

    limits: ClassVar[tuple[str, ...]] = ("max_rollouts",)
    """The attributes that only say when to stop. A run records them all, and may resume with other values of these."""

    @abstractmethod
    def ask(self, tree: Tree) -> list[Node]:
        """The nodes to continue, once each; none when the tree is done. Called again when all are in the tree."""

    def steer(self, tree: Tree, start: Node, number: int) -> Steering:
        """Called for each node that it asked for, with the number of the rollout."""
        return Steering()

    def continues_prefixes(self) -> bool:
        """Whether it ever asks for a node other than the root."""
        return False
