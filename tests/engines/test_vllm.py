"""Real vLLM, in this process and as a server. Nothing here skips: without vLLM these fail."""

import os
import subprocess
import sys

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from benchmarks.serving import vllm_server
from tests import tiny
from tests.cli.test_launch import launch, search_flags, succeeded
from tests.fakes import problems, sample
from trl_search import (
    AdaSTaRConfig,
    AdaSTaRTrainer,
    EngineConfig,
    EvalConfig,
    JudgeReward,
    SearchConfig,
    SearchDatasetBuilder,
)
from trl_search.engines.base import Request, Sampling
from trl_search.engines.factory import make_engine
from trl_search.engines.model import ModelSource
from trl_search.engines.transformers import TransformersEngine

pytestmark = pytest.mark.vllm
SHAPE = {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}
IN_PROCESS = {
    "use_vllm": True,
    "vllm_enforce_eager": True,
    "vllm_max_model_length": 256,
    "max_batch_size": 16,
    "dtype": "float32",
}
SERVER = ["--enforce-eager", "--max-model-len", "256", "--max-num-seqs", "16", "--dtype", "float32"]


@pytest.fixture(scope="module", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        settings = {
            "VLLM_CPU_KVCACHE_SPACE": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its generation config asks for settings that no engine may use."""
    built = tiny.model(brief=True, initializer_range=0.1, **SHAPE)
    built.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    return tiny.save(tmp_path_factory.mktemp("model"), built, tiny.tokenizer())


@pytest.fixture(scope="module")
def server(model):
    lora = ["--enable-lora", "--max-loras", "2"]
    with vllm_server(model, *SERVER, *lora, VLLM_SERVER_DEV_MODE="1", VLLM_ALLOW_RUNTIME_LORA_UPDATING="1") as url:
        yield url


def greedy(model, folder, rows=None, **engine):
    builder = SearchDatasetBuilder(model, EngineConfig(**{"dtype": "float32"} | engine))
    run = builder.evaluate(rows or problems(4), EvalConfig(folder, max_completion_length=12))
    return run.rollouts.select_columns(["text", "finish_reason", "generated_tokens"]).to_list(), run.stats[
        "prompt_tokens"
    ]


@pytest.mark.parametrize("mode", ["colocate", "server"])
def test_a_tree_search_samples_with_our_settings_and_seeds(mode, model, tmp_path, request):
    engine = IN_PROCESS if mode == "colocate" else {"vllm_server_base_url": request.getfixturevalue("server")}
    builder = SearchDatasetBuilder(
        model, EngineConfig(**engine), reward_func=tiny.coin_reward, step_splitter=lambda text: [text[:6], text[6:]]
    )
    run = builder.build(problems(3), SearchConfig(tmp_path, max_rollouts=9, stop_early=False))
    assert run.stats["rollouts"] == 27 and len(set(run.rollouts["text"])) > 20 and any(run.dpo["prefix"])
    assert "<|im_end|>" not in "".join(run.rollouts["text"])


def test_a_cpu_does_not_emulate_bfloat16(model, monkeypatch):
    import vllm

    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    monkeypatch.setattr(vllm, "LLM", lambda name, **options: vllm.EngineArgs(name, **options).create_model_config())
    engine = make_engine(ModelSource(model, EngineConfig(**IN_PROCESS | {"dtype": "auto"})))
    engine.start()
    assert engine.llm.dtype == torch.float32


def test_a_server_gives_the_default_engines_greedy_output(model, server, tmp_path):
    assert greedy(model, tmp_path / "a", vllm_server_base_url=server) == greedy(model, tmp_path / "b")


def test_an_adapter_gives_the_default_engines_greedy_output(model, tmp_path):
    torch.manual_seed(0)
    get_peft_model(
        AutoModelForCausalLM.from_pretrained(model), LoraConfig(init_lora_weights=False, lora_alpha=64)
    ).save_pretrained(tmp_path / "lora")
    assert (
        greedy(tmp_path / "lora", tmp_path / "a", **IN_PROCESS)
        == greedy(tmp_path / "lora", tmp_path / "b")
        != greedy(model, tmp_path / "c")
    )


def test_its_chat_endpoint_serves_as_a_chat_only_api_and_as_a_judge(model, server, tmp_path):
    engine = EngineConfig(chat_api_base_url=f"{server}/v1")
    judge = JudgeReward(model, engine, prompt="{reference}", max_completion_length=20)
    run = SearchDatasetBuilder(model, engine, reward_func=judge).evaluate(
        problems(4), EvalConfig(tmp_path, max_completion_length=100)
    )
    judge.close()
    assert (
        run.stats["rollouts"]
        == 4
        == run.stats["ungraded"] + run.stats["truncated"] + list(run.rollouts["correct"]).count(False)
    )
    assert run.stats["prompt_tokens"] == greedy(model, tmp_path / "b")[1]


@pytest.mark.parametrize("mode", ["colocate", "server"])
def test_images_give_the_default_engines_greedy_output(mode, tmp_path):
    vlm = tiny.save(tmp_path / "vlm", *tiny.vision_model(initializer_range=0.1, **SHAPE))
    red, blue = tiny.picture("red"), tiny.picture("blue")
    rows = Dataset.from_list(
        [{"question": "Find x", "answer": 1, "images": images} for images in ([red], [blue], [red, blue], [])]
    )
    expected = greedy(vlm, tmp_path / "a", rows)
    assert expected[0][0] != expected[0][1]
    if mode == "colocate":
        assert greedy(vlm, tmp_path / "b", rows, **IN_PROCESS) == expected
    else:
        with vllm_server(vlm, *SERVER, "--enable-scale-out") as url:
            assert greedy(vlm, tmp_path / "b", rows, vllm_server_base_url=url) == expected


def train_and_compare(model, folder, server):
    options = tiny.QUIET | {"max_steps": 2, "initial_steps": 1, "learning_rate": 1e-2}
    options |= {"per_device_train_batch_size": 2, "max_completion_length": 100, "max_batch_size": 16}
    config = AdaSTaRConfig(folder, use_vllm=True, vllm_max_model_length=256, vllm_server_base_url=server, **options)
    adapter = LoraConfig(lora_alpha=64) if server else None
    trainer = AdaSTaRTrainer(
        model, config, train_dataset=problems(8), reward_func=lambda **_: [1.0], peft_config=adapter
    )
    requests = [Request([20 + n, 30, 40], 4, 0, Sampling(0, stop_ids=(2,))) for n in range(4)]

    def on_vllm():
        with trainer._live.current() as engine:
            return sample(engine, requests)

    untrained = on_vllm()
    trainer.train()
    assert untrained != on_vllm() == sample(TransformersEngine(trainer._live.source), requests)
    assert trainer.adastar.iteration == 2


@pytest.mark.parametrize("mode", ["colocate", "server"])
def test_adastar_samples_from_the_trained_weights(mode, model, tmp_path, request):
    """In a process of its own, because a colocated vLLM takes over torch's process group."""
    arguments = model, str(tmp_path), request.getfixturevalue("server") if mode == "server" else None
    code = f"from tests.engines.test_vllm import train_and_compare; train_and_compare{arguments!r}"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"TORCH_COMPILE_DISABLE": "1"}, check=True, timeout=600
    )


def test_adastar_under_fsdp_samples_from_a_server(model, server, tmp_path):
    flags = ["--model_name_or_path", model, *search_flags(model, tmp_path, 8)[2:4], "--output_dir", tmp_path / "out"]
    flags += ["--use_vllm", "--vllm_server_base_url", server, "--reward_func", "tests.tiny.coin_reward", "--use_peft"]
    flags += "--use_cpu --bf16 false --ddp_backend gloo --report_to none --max_steps 2 --initial_steps 1".split()
    flags += "--per_device_train_batch_size 2 --max_completion_length 100 --learning_rate 1e-2".split()
    succeeded(launch("fsdp2", "adastar", *flags))
    weights = load_file(tmp_path / "out" / "adapter_model.safetensors")
    assert all(weight.any() for weight in weights.values()) and (tmp_path / "out/checkpoint-2/optimizer.bin").exists()
