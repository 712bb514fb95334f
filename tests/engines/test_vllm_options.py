"""What vLLM is started with, as far as that can be checked without it."""

import shutil
from pathlib import Path

import pytest
import torch

from tests import tiny
from tests.fakes import ScriptedEngine, problems
from trl_search import AdaSTaRConfig, EngineConfig, JudgeReward, SearchConfig, SearchDatasetBuilder
from trl_search.builder import builder
from trl_search.engines import gpu_sharing
from trl_search.errors import InputError


@pytest.fixture
def started(monkeypatch):
    """The config of each engine that a builder makes. A scripted engine samples in its place."""
    configs = []
    monkeypatch.setattr(builder, "make_engine", lambda source: configs.append(source.engine) or ScriptedEngine())
    return configs


def build(model, folder, reward_func=None, **engine):
    search = SearchDatasetBuilder(model, EngineConfig(use_vllm=True, **engine), reward_func=reward_func)
    return search.build(problems(1), SearchConfig(folder, max_rollouts=1))


def test_only_arguments_that_change_the_samples_are_fixed_on_resuming(model_dir, tmp_path, started):
    quantized = {"quantization": "fp8", "tokenizer": "/home/someone/tokenizer"}
    build(model_dir, tmp_path, vllm_kwargs=quantized)
    assert build(model_dir, tmp_path, vllm_kwargs=quantized | {"speculative_config": {"method": "ngram"}}).stats
    for changed in (None, quantized | {"quantization": "awq"}):
        with pytest.raises(InputError, match="different setting of `vllm_kwargs`"):
            build(model_dir, tmp_path, vllm_kwargs=changed)
    assert "someone" not in (tmp_path / "record/run.json").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vllm_kwargs": {"quantization": "fp8"}}, "`vllm_kwargs` is for vLLM in this process"),
        ({"vllm_kwargs": '{"seed": 1}', "vllm_server_base_url": "http://127.0.0.1:1"}, "flags of its own"),
        ({"vllm_kwargs": {"max_model_len": 99}, "use_vllm": True}, "Set `vllm_max_model_length`"),
    ],
)
def test_arguments_that_would_not_reach_vllm_are_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        EngineConfig(**options)
    with pytest.raises(InputError, match=message):
        AdaSTaRConfig(tmp_path, **options, **tiny.QUIET)


@pytest.mark.parametrize("option", [{"processor_kwargs": {"max_pixels": 9}}, {"model_revision": "v2"}], ids=str)
def test_options_of_a_local_model_are_refused_on_a_chat_only_api(option):
    with pytest.raises(InputError, match=f"`{next(iter(option))}` has no effect"):
        EngineConfig(chat_api_base_url="http://127.0.0.1:1", **option)


def test_a_local_judge_does_not_look_for_a_gpu_until_it_is_called(model_dir, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: pytest.fail("This starts CUDA."))
    JudgeReward(model_dir).close()
    with pytest.raises(InputError, match="Cannot load the model"):
        JudgeReward("/no/such/judge")


@pytest.mark.parametrize(
    ("gpu", "judge_engine", "given", "share"),
    [
        (10, None, None, 0.1 + 0.6 / 2),  # The model's weights, and half of what both leave of 0.9.
        (10, None, 0.5, 0.5),
        (10, {"device": "cpu"}, None, None),
        (3, None, None, "need 100% of the GPU's memory"),
    ],
)
def test_vllm_leaves_room_for_a_local_judge(
    gpu, judge_engine, given, share, model_dir, tmp_path, started, monkeypatch
):
    """The GPU has `gpu` times the size of the model's weights, and the judge twice."""
    weights = Path(model_dir, "model.safetensors")
    monkeypatch.setattr(gpu_sharing, "_gpu_bytes", lambda: gpu * weights.stat().st_size)
    shutil.copytree(model_dir, tmp_path / "judge")
    shutil.copy(weights, tmp_path / "judge/model-2.safetensors")
    judge = JudgeReward(tmp_path / "judge", judge_engine, prompt="{reference}", max_completion_length=1)
    if isinstance(share, str):
        with pytest.raises(InputError, match=share):
            build(model_dir, tmp_path / "run", judge)
    else:
        build(model_dir, tmp_path / "run", judge, vllm_gpu_memory_utilization=given)
        assert started[0].vllm_gpu_memory_utilization == pytest.approx(share)
