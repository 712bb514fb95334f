"""The one loop: ask a strategy, sample, grade, tell it. Building, filtering, evaluating and AdaSTaR all run on it."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue

from trl_search.engines.base import Completion
from trl_search.engines.requests import Prompt
from trl_search.errors import BadProblem
from trl_search.problems.problem import Problem
from trl_search.rewards.rewards import Grading, Rewards
from trl_search.sampling.budget import Budget
from trl_search.sampling.policy import Attempt, Policy
from trl_search.search.rows import RowRules
from trl_search.search.strategy import Strategy
from trl_search.search.tree import Node, Rollout, Tree, Verdict

QUEUE_DEPTH = 2
"""Requests in flight for each that the engine works on. The surplus keeps it busy and the last trees level."""


@dataclass(eq=False)
class Search:
    """One problem, from its start until the loop yields it."""

    problem: Problem
    tree: Tree
    stored: dict[int, Rollout]
    """Rollouts of an earlier run, which stand in for the requests with their numbers."""
    prompt: Prompt | None = None
    batch: dict[int, Rollout] = field(default_factory=dict)
    awaited: int = 0
    failure: str | None = None


class Journal:
    """What the loop remembers and reports. This one has no memory."""

    def stored(self, problem: Problem) -> dict[int, Rollout]:
        return {}

    def started(self) -> None:
        """The engine is ready for the first request."""

    def add(self, problem: Problem, rollout: Rollout, new_tokens: int) -> None:
        """A rollout has been sampled and graded."""


def run_searches(
    problems: Iterable[Problem],
    strategy: Strategy,
    policy: Policy,
    rewards: Rewards,
    journal: Journal | None = None,
    budget: Budget | None = None,
    may_start: Callable[[Collection[Search]], bool] = lambda open_searches: True,
) -> Generator[Search]:
    """Yield searches as they end. Problems start in order, while `may_start` agrees; started ones finish.

    Many problems are in flight, and each asks again as soon as its own rollouts are back.
    """
    with rewards, closing(policy.engine):
        yield from _Loop(strategy, policy, rewards, journal or Journal(), budget or Budget()).run(problems, may_start)
        rewards.require_working(at_end=True)


class _Loop:
    def __init__(self, strategy: Strategy, policy: Policy, rewards: Rewards, journal: Journal, budget: Budget):
        self.strategy, self.policy, self.engine, self.rewards = strategy, policy, policy.engine, rewards
        self.journal, self.budget = journal, budget
        self.open: dict[Search, None] = {}
        self._held: deque[tuple[Search, Attempt]] = deque()
        self._done: deque[Search] = deque()
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._sampling = self._grading = 0
        self._started = False
        self._rules = policy.config if isinstance(policy.config, RowRules) else None

    def run(self, problems: Iterable[Problem], may_start: Callable[[Collection[Search]], bool]) -> Iterator[Search]:
        waiting = iter(problems)
        while True:
            while self._done:
                yield self._done.popleft()
            if self._has_room() and may_start(self.open) and (problem := next(waiting, None)):
                search = Search(problem, problem.new_tree(self._rules), self.journal.stored(problem))
                self.open[search] = None
                self._advance(search)
            elif self._sampling or self._grading:
                if not self._events.empty() or not self.engine.work():
                    self._events.get()()
            else:
                return
            self._submit_held()

    def _has_room(self) -> bool:
        depth = QUEUE_DEPTH * self.engine.batch_size
        if self._held or self._sampling >= depth or self._grading >= 4 * depth:
            return False
        return self.budget.covers(self.strategy.max_rollouts - len(search.tree.rollouts) for search in self.open)

    def _advance(self, search: Search) -> None:
        """Add the batch that came back, in order of number, and ask until there is something to wait for."""
        tree = search.tree
        while not search.awaited:
            for number in sorted(search.batch):
                tree.add(search.batch.pop(number))
            if search.failure or not (starts := self.strategy.ask(tree)):
                for number in sorted(search.stored):
                    tree.add(search.stored[number])
                del self.open[search]
                self._done.append(search)
                return
            for number, start in enumerate(starts, len(tree.rollouts)):
                self._request(search, number, start)

    def _request(self, search: Search, number: int, start: Node) -> None:
        if stored := search.stored.pop(number, None):
            search.batch[number] = stored
            # With other options then, it may have forked from a rollout that is now in its own batch.
            if stored.verdict is not Verdict.TRUNCATED or stored.parent in search.batch:
                return
            start = search.tree.start_of(stored)
        steering = self.strategy.steer(search.tree, start, number)
        if stored and stored.length_limit >= self.policy.length_limit(steering):
            return
        try:
            search.prompt = search.prompt or self.policy.prompt(search.problem)
            attempt = self.policy.attempt(search.problem, search.prompt, number, start, steering, stored)
            self._held.append((search, attempt))
            search.awaited += 1
        except BadProblem as reason:
            if not stored:
                search.failure = str(reason)

    def _submit_held(self) -> None:
        while self._held and self.budget.reserve(self._held[0][1].request.max_tokens):
            if not self._started:
                self._started = True
                self.engine.start()
                self.journal.started()
            search, attempt = self._held.popleft()
            self._sampling += 1
            self._when_done(self.engine.submit(attempt.request), partial(self._sampled, search, attempt))

    def _when_done(self, future: Future[Completion], handle: Callable[[Future[Completion]], None]) -> None:
        # A callback that closed over `future` would make a cycle, and keep the images until the collector next ran.
        future.add_done_callback(lambda done: self._events.put(partial(handle, done)))

    def _sampled(self, search: Search, attempt: Attempt, future: Future[Completion]) -> None:
        self._sampling -= 1
        try:
            completion = future.result()
        except BadProblem as reason:
            self.budget.settle(attempt.request.max_tokens, 0)
            search.failure = str(reason)
            self._arrived(search)
            return
        self.budget.settle(attempt.request.max_tokens, completion.generated_tokens)
        rollout = self.policy.rollout(attempt, completion)
        if rollout.verdict is Verdict.TRUNCATED:
            self._record(search, rollout, completion.generated_tokens)
        else:
            self._grading += 1
            grading = self.rewards.start(search.problem, attempt.start, rollout, self.policy.source.is_plain)
            graded = partial(self._graded, search, grading, completion.generated_tokens)
            grading.when_done(partial(self._events.put, graded))

    def _graded(self, search: Search, grading: Grading, new_tokens: int) -> None:
        self._grading -= 1
        self.rewards.finish(grading)
        self._record(search, grading.rollout, new_tokens)
        self.rewards.require_working()

    def _record(self, search: Search, rollout: Rollout, new_tokens: int) -> None:
        search.batch[rollout.number] = rollout
        self.journal.add(search.problem, rollout, new_tokens)
        self._arrived(search)

    def _arrived(self, search: Search) -> None:
        search.awaited -= 1
        self._advance(search)
