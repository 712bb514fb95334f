from abc import ABC, abstractmethod

from trl_search.search.tree import Node, Tree


class Strategy(ABC):
    """Chooses what to sample next from a tree alone, so that any search can be replayed, resumed and sharded."""

    max_rollouts: int
    """About the most that it draws for one problem."""

    @abstractmethod
    def ask(self, tree: Tree) -> list[Node]:
        """The nodes to continue, once each; none when the tree is done. Called again when all are in the tree."""

    def continues_prefixes(self) -> bool:
        """Whether it ever asks for a node other than the root."""
        return False

    def hints(self, number: int) -> bool:
        """Whether the rollout with this number is shown the reference."""
        return False
