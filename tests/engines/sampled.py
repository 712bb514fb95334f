"""What the tests of the transformers engine share."""

import random

from tests import tiny
from trl_search import EngineConfig
from trl_search.engines.base import Request, Sampling
from trl_search.engines.model import ModelSource
from trl_search.engines.transformers import TransformersEngine

GREEDY = Sampling(temperature=0, stop_ids=(2,))


def engine_for(model, processor=None, **config):
    return TransformersEngine(ModelSource(model, EngineConfig(**config), processor or tiny.tokenizer()))


def varied_requests(sampling=GREEDY, count=10, max_tokens=30):
    """Of many lengths across page borders, and with prefixes in common."""
    rng = random.Random(0)
    stem = rng.choices(range(7, 300), k=150)
    prompts = [stem[: rng.randrange(150)] + rng.choices(range(7, 300), k=rng.randint(1, 9)) for _ in range(count - 2)]
    return [
        Request(ids, rng.randint(1, max_tokens), seed, sampling) for seed, ids in enumerate([*prompts, stem, stem])
    ]
