"""A problem's rollouts, merged where they begin alike."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

MAX_OVERLAP = 0.6
"""A solution is distinct if at most this share of its 4-grams occurs in any one solution before it."""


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
    reward: float | None = None
    generated_tokens: int = 0
    prompt_tokens: int = 0
    length_limit: int = 0


@dataclass(slots=True, eq=False)
class Node:
    step: Step
    parent: "Node | None" = field(default=None, repr=False)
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
    children: dict[tuple[str, bool], "Node"] = field(default_factory=dict, repr=False)

    @property
    def score(self) -> float:
        return self.wins / self.visits

    def path(self) -> list["Node"]:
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


class Tree:
    def __init__(self, problem_id: str = "", chance: float = 0.0):
        self.problem_id = problem_id
        self.chance = chance
        """How often a blind guess is right."""
        self.root = Node(Step("", ()))
        self.rollouts: dict[int, Rollout] = {}
        self.leaves: dict[int, Node] = {}
        self.forks: list[Node] = []
        """Nodes with more than one child."""
        self.solutions: list[Node] = []
        """The leaves of the distinct right rollouts, in the order found."""
        self._grams: list[array[int]] = []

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
        for visited in (self.root, *node.path()):
            visited.visits += 1
            visited.wins += right
            visited.losses += wrong
        if right:
            self._keep_if_distinct(node)

    def _keep_if_distinct(self, leaf: Node) -> None:
        tokens = leaf.ids() or _words(leaf.text())
        grams = set(map(hash, zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False))) or {hash(tuple(tokens))}
        if all(len(grams.intersection(kept)) <= MAX_OVERLAP * len(grams) for kept in self._grams):
            self.solutions.append(leaf)
            self._grams.append(array("q", grams))


def _words(text: str) -> Sequence[object]:
    """Stands in for tokens on a chat-only API."""
    return re.findall(r"[a-zA-Z]+|\S", text)
