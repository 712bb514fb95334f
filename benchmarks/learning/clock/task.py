"""Move a hand round a clock of 50 places, and say where it ends. Every step of a solution can be checked.

The model learns from a corpus whose writers make mistakes. Each of the 48 moves has a mistake of its own, and a rate
at which it is made. For a quarter of the moves the mistake is more common than the truth, so a model that fits the
corpus perfectly still fails most problems, and more pretraining cannot help it. Some writers are long-winded, and now
and then one stops and guesses.
"""

import math
import random
from dataclasses import dataclass
from typing import Self

PLACES = 50
MOVES = range(1, 49)
LENGTHS = range(2, 7)
LONG_WINDED, GUESSING = 0.3, 0.02
"""The share of long-winded solutions, and the chance of a guess in place of each further step."""

OPTIONS = {"instruction": "", "max_completion_length": 48}
"""For sampling. No solution in the corpus is longer."""

POOLS = {"wide": (0.0, 1.0), "hard": (0.0, 0.1), "narrow": (0.25, 0.5)}
"""The range of a problem's pass rate in the corpus."""

_rng = random.Random(0)
_rates = [0.02] * 24 + [0.1 + 0.03 * rank for rank in range(12)] + [0.6 + 0.03 * rank for rank in range(12)]
MISTAKE_RATES = dict(zip(_rng.sample(MOVES, len(MOVES)), _rates, strict=True))
MISTAKES = {move: _rng.choice([other for other in MOVES if other != move]) for move in MOVES}
"""The move that is made in its place."""

WORDS = [*map(str, range(PLACES)), "So the hand now stands at ", ".\n", "#### ", "?"]
WORDS += [word for move in MOVES for word in (f", go {move}", f"Move on by {move} places, to reach ")]
"""Each is one token."""


@dataclass(frozen=True)
class Walk:
    start: int
    moves: tuple[int, ...]

    @classmethod
    def draw(cls, rng: random.Random, lengths: range = LENGTHS) -> Self:
        return cls(rng.randrange(PLACES), tuple(rng.sample(MOVES, rng.choice(lengths))))

    @classmethod
    def read(cls, question: str) -> Self:
        start, *moves = map(int, question.split(", go "))
        return cls(start, tuple(moves))

    @property
    def question(self) -> str:
        return ", go ".join(map(str, (self.start, *self.moves)))

    @property
    def answer(self) -> str:
        return str((self.start + sum(self.moves)) % PLACES)

    @property
    def pass_rate(self) -> float:
        """The share of the corpus's solutions that are sound."""
        return math.prod(1 - MISTAKE_RATES[move] for move in self.moves) * (1 - GUESSING) ** (len(self.moves) - 1)

    def true_solution(self) -> str:
        place = self.start
        return "".join(_step(move, place := (place + move) % PLACES) for move in self.moves) + f"#### {place}"

    def corpus_solution(self, rng: random.Random) -> str:
        lines, place, is_long_winded = [], self.start, rng.random() < LONG_WINDED
        for move in self.moves:
            if lines and rng.random() < GUESSING:
                place = rng.randrange(PLACES)
                break
            place = (place + (MISTAKES[move] if rng.random() < MISTAKE_RATES[move] else move)) % PLACES
            lines += [_step(move, place), _restatement(place) * is_long_winded]
        return "".join(lines) + f"#### {place}"

    def is_sound(self, solution: str) -> bool:
        """Whether it takes every step, and gets each right."""
        steps = [line for line in solution.splitlines() if not line.startswith("So ")]
        return steps == self.true_solution().splitlines()


def _step(move: int, place: int) -> str:
    return f"Move on by {move} places, to reach {place}.\n"


def _restatement(place: int) -> str:
    return f"So the hand now stands at {place}.\n"
