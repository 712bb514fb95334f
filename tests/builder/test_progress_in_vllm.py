"""The count of unfinished tokens reads vLLM's own books, so a real vLLM guards it."""

import pytest

from tests.engines.test_vllm import IN_PROCESS, environment, model  # noqa: F401
from trl_search import EngineConfig
from trl_search.engines.base import Request, Sampling
from trl_search.engines.factory import make_engine
from trl_search.engines.model import ModelSource


@pytest.mark.vllm
def test_vllm_counts_each_token_when_it_is_drawn(model):  # noqa: F811
    engine, counts = make_engine(ModelSource(model, EngineConfig(**IN_PROCESS))), set()
    engine.start()
    try:
        for stops in ((), ("never written",)):
            engine.submit(Request([9, 10, 11], 20, 0, Sampling(stop_strings=stops, banned_ids=(2,))))
        while engine.work():
            counts.add(engine.tokens_drawn())
    finally:
        engine.close()
    assert len(counts) > 15 and max(counts) == engine.tokens_drawn() == 40
