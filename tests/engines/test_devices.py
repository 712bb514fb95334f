"""The transformers engine on stand-ins for GPUs."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests import tiny
from tests.engines.sampled import engine_for, varied_requests
from tests.strict_device import SYNCS, in_own_process, place, strict_device
from trl_search import EngineConfig
from trl_search.engines import memory, transformers
from trl_search.engines.base import Images, Request, Sampling
from trl_search.engines.model import ModelSource
from trl_search.engines.padded import PaddedBatch
from trl_search.engines.paged.batch import ContinuousBatch

EXTRA = {"min_p": 0.01, "repetition_penalty": 1.2, "presence_penalty": 0.5, "frequency_penalty": 0.5}
EVERY_OPTION = Sampling(0.8, top_p=0.9, top_k=50, banned_ids=(4, 5), extra=EXTRA)
BATCHES = {"llama": ContinuousBatch, "gemma3_text": ContinuousBatch, "gemma2": PaddedBatch, "lfm2": PaddedBatch}


def batch_kind(engine):
    engine.start()
    kind = type(engine._batch)
    engine.close()
    return kind


@pytest.mark.parametrize(
    ("architecture", "devices"), [("llama", 1), ("llama", 2), ("gemma3_text", 2), ("gemma2", 1), ("lfm2", 2)]
)
@in_own_process
def test_rollouts_equal_the_cpus(architecture, devices):
    requests = varied_requests(EVERY_OPTION, count=6, max_tokens=6)
    expected = engine_for(tiny.model(architecture), max_batch_size=3).complete(requests)
    with strict_device():
        engine = engine_for(place(tiny.model(architecture), devices), max_batch_size=3)
        assert batch_kind(engine) is BATCHES[architecture]
        assert engine.complete(requests) == expected


@in_own_process
def test_greedy_rollouts_in_bfloat16_equal_the_cpus():
    requests = varied_requests(count=4, max_tokens=4)
    expected = engine_for(tiny.model().bfloat16()).complete(requests)
    with strict_device():
        engine = engine_for(place(tiny.model().bfloat16()))
        assert batch_kind(engine) is ContinuousBatch
        assert engine.complete(requests) == expected


@in_own_process
def test_rollouts_with_images_equal_the_cpus_on_two_devices():
    model, processor = tiny.vision_model()
    inputs = dict(processor(text=["See <image> this"], images=[[tiny.picture("red")]], return_tensors="pt"))
    ids = inputs["input_ids"][0].tolist()
    images = Images([b"red"], [], len(ids), inputs)
    requests = [Request(ids + more, 4, 0, EVERY_OPTION, images=images) for more in ([], [50, 51])]
    expected = engine_for(model).complete(requests)
    with strict_device():
        engine = engine_for(place(model, devices=2))
        assert batch_kind(engine) is ContinuousBatch
        assert engine.complete(requests) == expected


@pytest.mark.parametrize("devices", [1, 2])
@in_own_process
def test_a_decoding_step_waits_for_the_device_three_times(devices):
    with strict_device():
        engine = engine_for(place(tiny.model(), devices))
        engine.start()
        for seed, sampling in enumerate([Sampling(), Sampling(temperature=0), EVERY_OPTION]):
            engine.submit(Request(list(range(10, 72 + seed)), 9, seed, sampling))
        engine.work(), engine.work()
        for _ in range(3):  # In which rows begin new pages.
            SYNCS.clear()
            engine.work()
            assert SYNCS.total() == 3, SYNCS


@pytest.mark.parametrize(
    ("room", "device", "launched", "expected"),
    [
        (2.0, None, False, torch.device("cuda:0")),
        (1.1, None, False, "auto"),
        (0.5, None, False, "auto"),
        (0.5, None, True, torch.device("cuda:1")),
        (0.5, "cuda:2", False, torch.device("cuda:2")),
    ],
)
def test_a_model_is_spread_only_if_too_large_for_a_gpu_that_nobody_chose(
    room, device, launched, expected, model_dir, monkeypatch
):
    weights = sum(parameter.nbytes for parameter in tiny.model().parameters())
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device("cuda"))
    monkeypatch.setattr(memory, "free_memory", lambda device: room * weights)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda name, device_map, **_: device_map)
    if launched:
        monkeypatch.setenv("LOCAL_RANK", "1")
    assert ModelSource(model_dir, EngineConfig(dtype="float32", device=device)).load() == expected


@pytest.mark.parametrize(("device", "installed", "times"), [("cuda", True, 1), ("cuda", False, 0), ("cpu", True, 0)])
def test_vllm_is_recommended_once_on_cuda_if_installed(device, installed, times, monkeypatch, caplog):
    monkeypatch.setattr(transformers, "find_spec", lambda name: installed)
    transformers._recommend_vllm.cache_clear()
    for _ in range(2):
        engine = engine_for(tiny.model())
        engine.source.device = torch.device(device)
        engine.complete([])
    assert caplog.text.count("`--use_vllm` samples faster") == times
