"""Fill each batch with given rows and self-taught examples, in the shares that they have in the dataset."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, count
from math import ceil
from typing import Any

import numpy as np
from datasets import Dataset

from trl_search.trainers.adastar.collect import Example
from trl_search.trainers.adastar.examples import ExampleRows
from trl_search.trainers.adastar.state import AdaSTaRState


class Mix:
    """A slot is one sequence of a batch: a row or, with `packing`, as many as fit. Slots count on through the run.

    `given` has been prepared by TRL. `given_count` is its number of rows before that, for a stream.
    """

    def __init__(self, examples: ExampleRows, given: Any, given_count: int, args: Any):
        self._examples, self._given, self._args = examples, given, args
        self._first_guess = examples.typical_length(args.max_completion_length) if args.packing else 0
        taught = ceil(len(examples.problems) / self._examples_a_slot([]))
        if isinstance(given, Dataset):
            given_count = len(given)
        elif args.packing:
            taught = len(examples.problems)  # A stream's rows are counted before they are packed, so these are too.
        self.epoch_slots = taught + given_count
        self._share = Fraction(given_count, self.epoch_slots)
        self.has_given_rows = given is not None
        self._order: tuple[int, np.ndarray] = -1, np.empty(0)
        self._stream: Iterator[tuple[int, Any]] = iter(())
        self._streamed = -1

    def examples_needed(self, state: AdaSTaRState, slots: int) -> int:
        """For the next `slots`."""
        taught = slots - (self._given_before(state.slots + slots) - self._given_before(state.slots))
        return max(1, taught * self._examples_a_slot(state.examples))

    def next_rows(self, state: AdaSTaRState, size: int) -> list[dict[str, Any]]:
        """This process's rows of a batch of `size` on each. Every process moves `state` on alike."""
        args, rows = self._args, []
        for place in range(size * args.world_size):
            is_own, state.slots = place % args.world_size == args.process_index, state.slots + 1
            if self._given_before(state.slots) > self._given_before(state.slots - 1) or not state.examples:
                rows += [self._given_row(state.given_slots)] if is_own else []
                state.given_slots += 1
            else:
                examples = self._next_examples(state)
                rows += [self._examples.sequence(examples)] if is_own else []
        return rows

    def _given_before(self, slot: int) -> int:
        return int(slot * self._share)

    def _examples_a_slot(self, last: list[Example]) -> int:
        if not self._args.packing:
            return 1
        length = np.mean([example.length + 1 for example in last]) if last else self._first_guess
        return max(1, int(self._args.max_length // length))

    def _next_examples(self, state: AdaSTaRState) -> list[Example]:
        """It cycles through them if they are too few. None is cut, or stands twice in a slot."""
        taken: list[Example] = []
        room = self._args.max_length if self._args.packing else 0
        while len(taken) < len(state.examples):
            example = state.examples[state.cursor % len(state.examples)]
            if taken and example.length + 1 > room:
                break
            taken.append(example)
            room -= example.length + 1
            state.cursor += 1
            state.times_trained[example.problem] += 1
            state.trained_tokens += example.length
        return taken

    def _given_row(self, number: int) -> dict[str, Any]:
        if not isinstance(self._given, Dataset):
            return self._streamed_row(number)
        epoch, place = divmod(number, len(self._given))
        if self._args.train_sampling_strategy == "sequential":
            return self._given[place]
        if self._order[0] != epoch:
            seed = self._args.seed if self._args.data_seed is None else self._args.data_seed
            self._order = epoch, np.random.default_rng([seed, epoch]).permutation(len(self._given))
        return self._given[int(self._order[1][place])]

    def _streamed_row(self, number: int) -> dict[str, Any]:
        """A resumed run reads up to where it was."""
        if number <= self._streamed or self._streamed < 0:
            self._stream = enumerate(chain.from_iterable(self._given for _ in count()))
        self._streamed = number
        return next(row for place, row in self._stream if place == number)
