import pytest
import torch

from tests.fakes import builder, problems
from trl_search import AdaSTaRConfig, BranchDPOConfig, EngineConfig, SearchConfig
from trl_search.engines.model import ModelSource


@pytest.fixture(params=[False, True], ids=["emulated", "native"])
def native(request, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": request.param})
    return request.param


def test_weights_are_bfloat16_only_on_a_cpu_that_computes_in_it(native, model_dir):
    loaded = ModelSource(model_dir, EngineConfig(device="cpu")).load()
    assert loaded.dtype == (torch.bfloat16 if native else torch.float32)


@pytest.mark.parametrize("config", [AdaSTaRConfig, BranchDPOConfig])
def test_trainers_emulate_bfloat16_only_when_told_to(config, native, tmp_path):
    assert config(tmp_path, use_cpu=True).bf16 is native
    assert config(tmp_path, use_cpu=True, bf16=True).bf16
    assert not config(tmp_path, use_cpu=True, bf16=False).bf16


def test_the_printed_training_commands_do_not_emulate_bfloat16(native, model_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    summary = str(builder(model_dir).build(problems(2), SearchConfig(tmp_path, max_rollouts=5)))
    assert summary.endswith("--use_cpu" if native else "--use_cpu --bf16 false")
