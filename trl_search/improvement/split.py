"""The problems to train on, to choose a stage by, and to test on. No near-copy is on two sides."""

import hashlib
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from trl_search.builder.evaluations import named_test_sets
from trl_search.errors import InputError
from trl_search.improvement.config import ImproveConfig
from trl_search.options import pick
from trl_search.problems.config import ProblemConfig
from trl_search.problems.held_out import options_that_fit
from trl_search.problems.layout.choose import survey_rows
from trl_search.problems.overlap.sides import assign_sides
from trl_search.problems.problem import Problem
from trl_search.problems.reader import ProblemReader
from trl_search.problems.sources.rows import Rows, open_rows, open_test_set
from trl_search.problems.store import ProblemSet
from trl_search.rewards.rewards import Rewards

logger = logging.getLogger(__name__)


@dataclass
class Part:
    """Some of the problems of `source`, by their numbers there."""

    source: ProblemSet
    numbers: list[int]

    def __iter__(self) -> Iterator[Problem]:
        return map(self.source.__getitem__, self.numbers)

    def __len__(self) -> int:
        return len(self.numbers)


class Split:
    """The parts are `train`, `validation`, and `test/NAME` for each test set.

    Their problems have no instruction yet, so the parts are the same however the questions are asked.
    """

    def __init__(self, source: Any, config: ImproveConfig, rewards: Rewards):
        self.rewards, self._instruction = rewards, config.instruction
        reading, given = pick(ProblemConfig, vars(config) | {"instruction": ""}), _test_sets(config.eval_dataset_name)
        self.parts = {f"test/{name}": self._read_test_set(rows, reading) for name, rows in given.items()}

        rows = open_rows(source)
        self.name = rows.public_name
        excluded: list[Any] = [*(reading.exclude or ()), *given.values()]
        problems = self._read(rows, replace(reading, exclude=excluded))
        self.has_images = problems.has_images
        # In the order of their ids, which are hashes: a search that runs out of tokens has then seen a fair sample.
        ids = [problem.id for problem in problems]
        rest, total = Part(problems, sorted(range(len(ids)), key=ids.__getitem__)), len(ids)
        tests = 0 if given else _count(total, config.test_size, usual=0.2, most=1000)
        validation = _count(total, config.validation_size, usual=0.15, most=500)
        # Both at once, so that the search for near-copies goes through the many training problems only once.
        aside, train = self._set_aside(rest, tests + validation)
        if not given:
            self.parts["test/held-out"], aside = self._set_aside(aside, tests)
        self.parts["validation"], self.parts["train"] = aside, train
        if empty := [name for name, part in self.parts.items() if not len(part)]:
            raise InputError(
                f"{rows.name} has {total} usable problems, which leaves none for `{empty[0].partition('/')[0]}` once "
                "near-copies are kept together. `improve` needs some dozens, and a few hundred to show a gain."
            )

    @property
    def sizes(self) -> dict[str, int]:
        tests = sum(len(part) for name, part in self.parts.items() if name.startswith("test/"))
        return {"train": len(self.parts["train"]), "validation": len(self.parts["validation"]), "test": tests}

    def __str__(self) -> str:
        return "{train:,} problems to train on, {validation:,} to validate and {test:,} to test.".format(**self.sizes)

    def is_changed_by(self, instruction: str) -> bool:
        problems = chain.from_iterable(self.parts.values())
        return any(problem.with_instruction(instruction) is not problem for problem in problems)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self._instruction).encode())
        for name, part in self.parts.items():
            for problem in part:
                digest.update(part.source.dumps([name, problem.id, self.rewards.columns_read(problem)]))
        return digest.hexdigest()[:16]

    def _read(self, rows: Rows, config: ProblemConfig) -> ProblemSet:
        return ProblemSet(ProblemReader(rows, config, self.rewards.reference_check))

    def _read_test_set(self, rows: Rows, config: ProblemConfig) -> Part:
        columns = options_that_fit(survey_rows(rows.items, rows.name, config), config)
        problems = self._read(rows, replace(config, **columns, max_problems=None, exclude=None))
        return Part(problems, list(range(len(problems))))

    def _set_aside(self, part: Part, size: int) -> tuple[Part, Part]:
        """About `size` problems of a part that is in the order of its ids, and the rest."""
        if not part.numbers:
            return part, part
        first_of_the_rest = part.source[part.numbers[min(size, len(part) - 1)]]
        sides = assign_sides(part, int(first_of_the_rest.id, 16) / 16**16 - 1e-15, {})
        numbers: dict[str | None, list[int]] = {"test": [], "train": [], None: []}
        for number, problem in zip(part.numbers, part, strict=True):
            numbers[sides[problem.id]].append(number)
        if numbers[None]:
            logger.warning("Leaving out %d problems that have near-copies on two sides.", len(numbers[None]))
        return Part(part.source, numbers["test"]), Part(part.source, numbers["train"])


def _count(total: int, share: float | None, usual: float, most: int) -> int:
    return max(1, round(share * total if share else min(usual * total, most)))


def _test_sets(given: Any) -> dict[str, Rows]:
    """`given` is what `evaluate` takes, or nothing."""
    if given is None:
        return {}
    sources = named_test_sets([given] if isinstance(given, str | os.PathLike) else given) or {"given": given}
    opened = {name: open_test_set(source) for name, source in sources.items()}
    return {name: replace(rows, items=rows.repeatable()) for name, rows in opened.items()}
