"""The sampling of each iteration, and of each evaluation."""

import logging
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from accelerate.utils import gather_object

from trl_search.options import pick
from trl_search.problems.store import ProblemSet
from trl_search.rewards.rewards import Rewards
from trl_search.sampling.config import RolloutConfig
from trl_search.sampling.loop import run_searches
from trl_search.sampling.policy import Policy, rollout_seed
from trl_search.search.queue import Curriculum
from trl_search.search.rejection import Rejection
from trl_search.search.retry import Retry
from trl_search.search.rows import RowRules
from trl_search.trainers.adastar.collect import Collected, collect
from trl_search.trainers.adastar.openings import Openings
from trl_search.trainers.adastar.state import AdaSTaRState
from trl_search.trainers.live_engine import LiveEngine

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class SamplingConfig(RolloutConfig, RowRules):
    """The loop judges a solution's quality if its config has the rules."""


class Teaching:
    """`args` is an `AdaSTaRConfig`. Every process must call each method."""

    def __init__(self, problems: ProblemSet, live: LiveEngine, rewards: Rewards, args: Any):
        self._problems, self._live, self._rewards, self._args = problems, live, rewards, args
        self._config = pick(SamplingConfig, vars(args))
        self._retry = Retry(args.num_tries, args.retry_only_failures, args.rationalize)

    def next_iteration(self, state: AdaSTaRState, needed: int, curriculum: Curriculum) -> Collected:
        """Sample its examples, and move the queue on. Without any, `max_empty_iterations` rounds have found none."""
        args = self._args
        for _ in range(args.max_empty_iterations):
            state.rounds += 1
            collected = self._sample(state, math.inf if args.sampler == "star" else needed)
            state.inference_tokens += collected.generated_tokens + collected.prompt_tokens
            Openings(state.shares).update(collected.started_inside)
            if collected.examples:
                break
            logger.warning("No solution was kept of %d tries. Trying again.", collected.rollouts)
        else:
            return collected

        if args.sampler == "adastar":
            state.queue.update(state.iteration + 1, collected.win_rates, curriculum)
        random.Random(rollout_seed(args.seed, state.rounds)).shuffle(collected.examples)
        return collected

    def accuracy(self, problems: ProblemSet) -> float:
        """Greedy, and with no few-shot examples."""
        own = islice(problems, self._args.process_index, None, self._args.world_size)
        with self._policy(temperature=0.0, few_shot_examples=None) as policy:
            searches = run_searches(own, Rejection(1), policy, self._rewards)
            wins = gather_object([search.tree.root.wins for search in searches if not search.failure])
        return sum(wins) / max(1, len(wins))

    def _sample(self, state: AdaSTaRState, needed: float) -> Collected:
        """Each process goes down its share of the queue. If some run out of problems, the others make up for it."""
        args, order = self._args, state.queue.order
        if args.sampler != "adastar":
            order = np.random.default_rng([args.seed, state.rounds]).permutation(order)
        share, total = order[args.process_index :: args.world_size], Collected()
        openings = Openings(state.shares).ids if args.start_inside_solutions else None
        with self._policy(seed=rollout_seed(args.seed, state.rounds)) as policy:
            while len(total.examples) < needed and len(total.win_rates) < len(order):
                quota, limit = (needed - len(total.examples)) / args.world_size, args.max_length or math.inf
                own = collect(self._problems, share, self._retry, policy, self._rewards, quota, limit, openings)
                share = share[len(own.win_rates) :]
                for collected in gather_object([own]):
                    total.add(collected)
        return total

    @contextmanager
    def _policy(self, **changes: Any) -> Iterator[Policy]:
        with self._live.current() as engine:
            yield Policy(self._live.source, engine, replace(self._config, **changes))
