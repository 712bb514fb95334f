"""A problem's rollouts, merged where they begin alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from trl_search.search.distinct import DistinctSolutions, word_tokens
from trl_search.search.rows import Quality, RowRules


class Verdict(StrEnum):
    """Truncated and ungraded rollouts are failures to a search, but never training rows or evidence."""

    RIGHT = "right"
    WRONG = "wrong"
    TRUNCATED = "truncated"
    UNGRADED = "ungraded"


class Step(NamedTuple):
    text: str
    ids: Sequence[int]
    """Best an array: as a list, they take ten times the memory."""


@dataclass(slots=True)
class Rollout:
    """One attempt. It continues the first `depth` steps of rollout number `parent`, and holds only its new steps."""

    number: int
    parent: int | None
    depth: int
    steps: list[Step]
    verdict: Verdict
    generated_tokens: int = 0
    prompt_tokens: int = 0
    length_limit: int = 0
    ending: str | None = None
    """The token that ended it, if a token did and the engine told."""
    scores: dict[str, float | None] = field(default_factory=dict)
    """By the reward's name. `None` if a reward gave no number; a reward that failed is missing."""

    @property
    def reward(self) -> float | None:
        """The sum of its scores, if it was graded."""
        graded = self.verdict in (Verdict.RIGHT, Verdict.WRONG)
        return sum(score or 0.0 for score in self.scores.values()) if graded else None


@dataclass(slots=True, eq=False)
class Node:
    step: Step
    parent: Node | None = field(default=None, repr=False)
    origin: int | None = None
    """The first rollout that passed through it."""
    depth: int = 0
    length: int = 0
    """Tokens from the root to its end."""
    finished: bool = False
    visits: int = 0
    wins: int = 0
    losses: int = 0
    """Visits that were graded wrong."""
    sound_wins: int = 0
    """Wins that are fit to train on."""
    flaw: str | None = None
    """Why the right solution that ends here is not."""
    children: dict[tuple[str, bool], Node] = field(default_factory=dict, repr=False)
    good_children: int = 0
    """Those with a sound win."""
    bad_children: int = 0
    """Those with a loss and no win."""

    @property
    def score(self) -> float:
        return self.wins / self.visits

    def path(self) -> list[Node]:
        """The steps from the first to this one."""
        nodes, node = [], self
        while node.parent is not None:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]

    def text(self) -> str:
        return "".join([node.step.text for node in self.path()])

    def ids(self) -> list[int]:
        ids: list[int] = []
        for node in self.path():
            ids += node.step.ids
        return ids

    def tokens(self) -> list[int]:
        """For telling near-copies."""
        return self.ids() or word_tokens(self.text())


class Tree:
    """Only a build judges `quality`. Without it, every right solution is fit to train on."""

    def __init__(
        self, problem_id: str = "", chance: float = 0.0, quality: Quality | None = None, rules: RowRules | None = None
    ):
        self.problem_id = problem_id
        self.chance = chance
        """How often a blind guess is right."""
        self.quality = quality
        self.rules = rules or RowRules()
        self.root = Node(Step("", ()))
        self.rollouts: dict[int, Rollout] = {}
        self.leaves: dict[int, Node] = {}
        self.forks: list[Node] = []
        """Nodes with more than one child."""
        self.solutions: list[Node] = []
        """The leaves of the distinct right rollouts that have no flaw, in the order found."""
        self.pair_count = 0
        """How many pairs of a good and a bad sibling there are."""
        self._distinct = DistinctSolutions()

    def ending_of(self, leaf: Node) -> str | None:
        return None if leaf.origin is None else self.rollouts[leaf.origin].ending

    def start_of(self, rollout: Rollout) -> Node:
        return self.root if rollout.parent is None else self.leaves[rollout.parent].path()[rollout.depth - 1]

    def add(self, rollout: Rollout) -> None:
        """Attach every step, right or wrong (Reserve Simulation), and count the visit along the whole path."""
        node = self.start_of(rollout)
        for index, step in enumerate(rollout.steps, 1):
            key = step.text, index == len(rollout.steps)
            if key not in node.children:
                length = node.length + len(step.ids)
                node.children[key] = Node(step, node, rollout.number, node.depth + 1, length, finished=key[1])
                if len(node.children) == 2:
                    self.forks.append(node)
            node = node.children[key]
        self.rollouts[rollout.number], self.leaves[rollout.number] = rollout, node

        right, wrong = rollout.verdict is Verdict.RIGHT, rollout.verdict is Verdict.WRONG
        if right and not node.wins and self.quality:
            node.flaw = self.rules.flaw(self.quality, node.text())
        sound = right and not node.flaw
        for visited in (self.root, *node.path()):
            was_bad = visited.losses > 0 and not visited.wins
            new_good = sound and not visited.sound_wins
            visited.visits += 1
            visited.wins += right
            visited.sound_wins += sound
            visited.losses += wrong
            new_bad = (visited.losses > 0 and not visited.wins) - was_bad
            if visited.parent and (new_good or new_bad):
                self._count_siblings(visited.parent, new_good, new_bad)
        if sound and self._distinct.add(node.tokens()):
            self.solutions.append(node)

    def _count_siblings(self, parent: Node, more_good: int, more_bad: int) -> None:
        self.pair_count -= parent.good_children * parent.bad_children
        parent.good_children += more_good
        parent.bad_children += more_bad
        self.pair_count += parent.good_children * parent.bad_children
