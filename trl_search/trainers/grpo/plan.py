"""Which prompts a batch samples, and how much of a solution each starts with. Every rank comes to the same plan."""

from collections.abc import Callable
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from datasets import Dataset

from trl_search.errors import InputError
from trl_search.search.beliefs import Beliefs
from trl_search.search.reveal import next_share, reveal
from trl_search.trainers.grpo.earlier_runs import read_runs
from trl_search.trainers.worked_solutions import opening_steps

Trial = Callable[[np.ndarray], np.ndarray]
"""Samples `screening_rollouts` of each row of the dataset, and gives their numbers of wins."""


class Batch(NamedTuple):
    rows: np.ndarray
    prefixes: list[str]


class PromptPlan:
    """`size` is the number of prompts in a batch."""

    def __init__(self, dataset: Dataset, args: Any, size: int):
        self._dataset, self._args, self._size = dataset, args, size
        self.beliefs = Beliefs.new(len(dataset))
        self.shares = np.zeros(len(dataset))
        """How much of its solution each row is shown."""
        if args.solution_column and args.solution_column not in dataset.column_names:
            raise InputError(f"`solution_column` is {args.solution_column!r}, and the dataset has no such column.")
        names = [name for name in (args.solution_column, "solution", "answer") if name in dataset.column_names]
        self._given = dataset[names[0]] if names else None
        self._found: dict[int, str] = {}
        for row, known in read_runs(args.search_runs or [], dataset):
            if known.solution:
                self._found[row] = known.solution
            if tries := known.wins + known.losses:
                weight = min(1, args.num_generations / tries)  # It counts for no more than a group of this run.
                self.beliefs.update(np.array([row]), np.array(weight * known.wins), np.array(weight * known.losses))
        if args.prefixed_share:
            self._require_a_solution()
            for row in np.flatnonzero((self.beliefs.wins == 0) & (self.beliefs.losses > 0)).tolist():
                self._adapt_share(row, pass_rate=0.0)

    def batch(self, number: int, trial: Trial) -> Batch:
        """The batch of that `number`, counted over the whole run."""
        rows: list[int] = []
        room, prefixes, passed_over = ceil(self._args.prefixed_share * self._size), [], []
        for row in map(int, self._ranked(number, trial) if self._args.choose_prompts else self._in_turn(number)):
            if self.shares[row] and not room:
                passed_over.append(row)
            elif len(rows) < self._size:
                rows.append(row)
                prefixes.append(reveal(self._steps(row), self.shares[row]) if self.shares[row] else "")
                room -= bool(self.shares[row])
        plain = passed_over[: self._size - len(rows)]
        return Batch(np.array(rows + plain), prefixes + [""] * len(plain))

    def record(self, batch: Batch, wins: np.ndarray) -> None:
        tries = self._args.num_generations
        for row, prefix, won in zip(batch.rows.tolist(), batch.prefixes, wins, strict=True):
            if self.shares[row] and not prefix:  # There was no room for its prefix.
                if not won:
                    continue
                self.shares[row] = 0
            self.beliefs.update(np.array([row]), won, tries - won)
            if self._args.prefixed_share:
                self._adapt_share(row, won / tries)

    def _adapt_share(self, row: int, pass_rate: float) -> None:
        share = self.shares[row]
        if (share or not pass_rate) and (steps := self._steps(row)):
            self.shares[row] = next_share(share, pass_rate)
            if reveal(steps, share) != reveal(steps, self.shares[row]):
                self.beliefs.expect_a_half(np.array([row]))

    def _ranked(self, number: int, trial: Trial) -> np.ndarray:
        args, count = self._args, len(self._dataset)
        rng = np.random.default_rng([args.seed, number])

        def screen(rows: np.ndarray) -> np.ndarray:
            wins = trial(rows)
            self.beliefs.update(rows, wins, args.screening_rollouts - wins)
            return (wins > 0) & (wins < args.screening_rollouts)

        candidates = rng.choice(count, min(count, args.candidates_per_prompt * self._size), replace=False)
        return self.beliefs.rank(candidates, self._size, rng, screen if args.screening_rollouts else None)

    def _in_turn(self, number: int) -> np.ndarray:
        """As in TRL, each epoch has an order of its own, and leaves out what fills no batch."""
        epoch, place = divmod(number, len(self._dataset) // self._size)
        order = np.arange(len(self._dataset))
        if self._args.shuffle_dataset:
            np.random.default_rng([self._args.seed, epoch]).shuffle(order)
        return order[place * self._size : (place + 1) * self._size]

    def _steps(self, row: int) -> list[str]:
        given = None if self._given is None else self._given[row]
        return opening_steps(self._found.get(row)) or opening_steps(given)

    def _require_a_solution(self) -> None:
        if not any(map(opening_steps, self._found.values())) and not any(map(opening_steps, self._given or ())):
            raise InputError(
                "`prefixed_share` needs solutions of several steps, and no row has one. Name their column in "
                "`solution_column`, or give a `build` that found some in `search_runs`."
            )
