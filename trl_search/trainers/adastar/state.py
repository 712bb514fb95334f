"""All that a checkpoint needs to take up AdaSTaR in the middle of an iteration."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from trl_search.errors import InputError
from trl_search.files import replacing
from trl_search.search.queue import ProblemQueue
from trl_search.trainers.adastar.collect import Collected, Example

FILE = "adastar_state.npz"
FORMAT = 2
"""Format 1 has no slots and `shares`, and its examples have no `ending` and `given`. The defaults are right for it."""


@dataclass
class AdaSTaRState:
    queue: ProblemQueue
    times_trained: np.ndarray
    problems: str
    """Their fingerprint: the queue knows them only by number."""
    iteration: int = 0
    rounds: int = 0
    """Of sampling, counting those that solved nothing. Each has its own seeds."""
    last_step: int = 0
    """Of this iteration."""
    examples: list[Example] = field(default_factory=list)
    cursor: int = 0
    """Examples trained on in this iteration, by all processes."""
    slots: int = 0
    """Sequences trained on in the whole run, by all processes."""
    given_slots: int = 0
    """Those of them that were given rows."""
    shares: dict[str, float] = field(default_factory=dict)
    """How much of its worked solution a problem is shown next."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Of this iteration's sampling."""
    trained_tokens_before: int = 0
    trained_tokens: int = 0
    inference_tokens: int = 0

    @classmethod
    def new(cls, count: int, fingerprint: str, seed: int) -> Self:
        return cls(
            ProblemQueue(np.random.default_rng(seed).permutation(count)), np.zeros(count, np.int32), fingerprint
        )

    def begin_iteration(self, collected: Collected, last_step: int) -> None:
        self.iteration, self.last_step = self.iteration + 1, last_step
        self.examples, self.cursor, self.metrics = collected.examples, 0, collected.metrics()
        self.trained_tokens_before = self.trained_tokens

    def save(self, checkpoint: Path) -> None:
        plain = {name: value for name, value in vars(self).items() if name not in ("queue", "times_trained")}
        text = json.dumps(plain | {"format": FORMAT}, default=asdict)
        checkpoint.mkdir(parents=True, exist_ok=True)
        with replacing(checkpoint / FILE) as file:
            np.savez(
                file,
                state=np.frombuffer(text.encode(), np.uint8),
                times_trained=self.times_trained,
                **vars(self.queue),
            )

    @classmethod
    def load(cls, checkpoint: Path, fingerprint: str) -> Self:
        if not (checkpoint / FILE).exists():
            raise InputError(
                f"{checkpoint} is not AdaSTaR's checkpoint. To start from its weights, pass it as the model."
            )
        with np.load(checkpoint / FILE) as arrays:
            plain = json.loads(arrays["state"].tobytes())
            if plain.pop("format") > FORMAT:
                raise InputError(f"{checkpoint} was written by a newer trl-search. Upgrade to resume from it.")
            if plain["problems"] != fingerprint:
                raise InputError(
                    f"{checkpoint} was trained on other problems, or on these in another order or wording."
                )
            queue = ProblemQueue(arrays["ties"])
            vars(queue).update({name: arrays[name] for name in vars(queue)})
            examples = [Example(**example) for example in plain.pop("examples")]
            return cls(queue, arrays["times_trained"], examples=examples, **plain)
