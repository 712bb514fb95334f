"""Real vLLM, in this process and as a server. Nothing here skips: without vLLM these fail."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack
from copy import deepcopy
from unittest.mock import patch

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from trl import GRPOConfig, GRPOTrainer

from benchmarks.serving import vllm_counts, vllm_server
from tests import tiny
from tests.cli.test_launch import launch, search_flags, succeeded, thorough
from tests.fakes import problems
from tests.trainers.grpo import twins
from trl_search import (
    AdaSTaRConfig,
    AdaSTaRTrainer,
    EngineConfig,
    EvalConfig,
    JudgeReward,
    SearchConfig,
    SearchDatasetBuilder,
    SearchGRPOConfig,
    SearchGRPOTrainer,
)
from trl_search.engines.base import Request, Sampling
from trl_search.engines.factory import make_engine
from trl_search.engines.model import ModelSource
from trl_search.engines.transformers import TransformersEngine
from trl_search.errors import InputError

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
SMALL_CACHE = {"num_gpu_blocks_override": 17, "block_size": 32}
"""Far too small for the model's context."""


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
    built = tiny.model(brief=True, initializer_range=0.1, max_position_embeddings=4096, **SHAPE)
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
    """In process, vLLM has to fit its context to its cache."""
    engine = IN_PROCESS | {"vllm_max_model_length": None, "max_batch_size": None, "vllm_kwargs": SMALL_CACHE}
    if mode == "server":
        engine = {"vllm_server_base_url": request.getfixturevalue("server")}
    builder = SearchDatasetBuilder(
        model, EngineConfig(**engine), reward_func=tiny.coin_reward, step_splitter=lambda text: [text[:6], text[6:]]
    )
    rows = [*problems(3), {"question": "9" * 1000, "answer": 1}]
    favoured = {"logit_bias": {str(tiny.tokenizer().convert_tokens_to_ids("@")): 4}, "min_p": 0.001}
    run = builder.build(rows, SearchConfig(tmp_path, max_rollouts=9, stop_early=False, generation_kwargs=favoured))
    assert run.stats["rollouts"] == 27 and len(set(run.rollouts["text"])) > 20 and any(run.dpo["prefix"])
    text = "".join(run.rollouts["text"])
    assert "<|im_end|>" not in text and text.count("@") > len(text) / 25
    assert ("context of 512" if mode == "colocate" else "context of 256") in run.skipped()[0]["reason"]


def test_an_argument_that_vllm_does_not_have_is_refused(model):
    engine = make_engine(ModelSource(model, EngineConfig(use_vllm=True, vllm_kwargs={"quantisation": "fp8"})))
    with pytest.raises(InputError, match="`quantisation`"):
        engine.start()


def test_a_cpu_does_not_emulate_bfloat16(model, monkeypatch):
    import vllm

    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    engine = make_engine(ModelSource(model, EngineConfig(**IN_PROCESS | {"dtype": "auto"})))
    assert vllm.EngineArgs(**engine._options()).create_model_config().dtype == torch.float32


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


def test_a_server_with_another_vocabulary_is_refused(model, server):
    other = tiny.tokenizer().train_new_from_iterator(["Therefore apples weigh kilograms in all."], 300)
    with pytest.raises(InputError, match="another vocabulary"):
        make_engine(ModelSource(model, EngineConfig(vllm_server_base_url=server), other))


@pytest.mark.thorough
def test_two_servers_share_a_run_and_one_finishes_it_when_the_other_is_killed(model, server, tmp_path):
    """The one that is killed is data-parallel."""

    def texts(folder, urls, reward_func):
        engine = EngineConfig(vllm_server_base_url=urls, max_batch_size=2)
        config = EvalConfig(tmp_path / folder, max_completion_length=100, num_samples=2)
        run = SearchDatasetBuilder(model, engine, reward_func=reward_func).evaluate(problems(24), config)
        return list(run.rollouts["text"])

    def kill_when_both_ranks_have_worked(**_):
        with lock:
            if not killed and min(tokens := vllm_counts(second, "generation_tokens_total")) > 0:
                killed.append(tokens)
                running.close()
        return [1.0]

    killed, lock = [], threading.Lock()
    with ExitStack() as running:
        second = running.enter_context(vllm_server(model, *SERVER, "--data-parallel-size", "2"))
        shared = texts("shared", [server, second], kill_when_both_ranks_have_worked)
    assert len(killed[0]) == 2 and len(shared) == 48 and shared == texts("alone", server, tiny.coin_reward)


@pytest.mark.parametrize("verdict", ["yes", "no"])
def test_its_chat_endpoint_serves_as_a_chat_only_api_and_as_a_judge(verdict, model, server, tmp_path):
    """The judge's weights are random, so the server holds its reply to one verdict."""
    engine = EngineConfig(chat_api_base_url=f"{server}/v1")
    held = {"structured_outputs": {"choice": [f"Verdict: {verdict}"]}}
    judge = JudgeReward(model, engine, prompt="{reference}", max_completion_length=20, generation_kwargs=held)
    neutral = {"top_k": -1, "repetition_penalty": 1.0, "min_tokens": 5}
    options = EvalConfig(tmp_path, max_completion_length=150, temperature=1.0, generation_kwargs=neutral)
    run = SearchDatasetBuilder(model, engine, reward_func=judge).evaluate(problems(4), options)
    judge.close()
    finished = [row["correct"] for row in run.rollouts if row["finish_reason"] == "stop"]
    assert len(finished) >= 2 and set(finished) == {verdict == "yes"}
    assert run.stats["prompt_tokens"] == greedy(model, tmp_path / "b")[1]


@pytest.mark.parametrize("mode", ["colocate", thorough("server")])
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


def run_alone(code):
    """In a process of its own, because a colocated vLLM takes over torch's process group."""
    environment = os.environ | {"TORCH_COMPILE_DISABLE": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, timeout=600)


def train_and_compare(model, folder, server):
    torch.manual_seed(0)
    options = tiny.QUIET | {"max_steps": 2, "initial_steps": 1, "learning_rate": 1e-2}
    options |= {"per_device_train_batch_size": 2, "max_completion_length": 100, "max_batch_size": 16}
    options |= {"vllm_server_base_url": server} if server else {"vllm_kwargs": SMALL_CACHE}
    config = AdaSTaRConfig(folder, use_vllm=True, **options)
    adapter = LoraConfig(lora_alpha=64) if server else None
    trainer = AdaSTaRTrainer(
        model, config, train_dataset=problems(8), reward_func=lambda **_: [1.0], peft_config=adapter
    )
    requests = [Request([20 + n, 30, 40], 4, 0, Sampling(0, stop_ids=(2,))) for n in range(4)]

    def on_vllm():
        with trainer._live.current() as engine:
            assert engine.context_length == (256 if server else 512)
            return engine.complete(requests)

    untrained = on_vllm()
    trainer.train()
    assert untrained != on_vllm() == TransformersEngine(trainer._live.source).complete(requests)
    assert trainer.adastar.iteration == 2


@pytest.mark.parametrize("mode", ["colocate", thorough("server")])
def test_adastar_samples_from_the_trained_weights(mode, model, tmp_path, request):
    arguments = model, str(tmp_path), request.getfixturevalue("server") if mode == "server" else None
    code = f"from tests.engines.test_vllm import train_and_compare; train_and_compare{arguments!r}"
    run_alone(code)


@pytest.mark.thorough
def test_adastar_under_fsdp_samples_from_a_server(model, server, tmp_path):
    flags = ["--model_name_or_path", model, *search_flags(model, tmp_path, 8)[2:4], "--output_dir", tmp_path / "out"]
    flags += ["--use_vllm", "--vllm_server_base_url", server, "--reward_func", "tests.tiny.coin_reward", "--use_peft"]
    flags += "--use_cpu --bf16 false --ddp_backend gloo --report_to none --max_steps 2 --initial_steps 1".split()
    flags += "--per_device_train_batch_size 2 --max_completion_length 100 --learning_rate 1e-2".split()
    succeeded(launch("fsdp2", "adastar", *flags))
    weights = load_file(tmp_path / "out" / "adapter_model.safetensors")
    assert all(weight.any() for weight in weights.values()) and (tmp_path / "out/checkpoint-2/optimizer.bin").exists()


def grpo_and_compare(model, folder, server):
    """With the log-probabilities from vLLM, which correct the loss."""
    options = {"use_vllm": True, "max_steps": 1, "gradient_accumulation_steps": 2}
    options |= {"vllm_mode": "server", "vllm_server_base_url": server} if server else {"vllm_kwargs": SMALL_CACHE}
    rows, sampled = (
        twins.prompts([1, 0]).add_column("solution", ["First we add the two numbers, and get a sum.\n\n" * 3] * 2),
        [],
    )

    class Recording(SearchGRPOTrainer):
        config = SearchGRPOConfig

        def _generate_single_turn(self, *args):
            sampled.append(deepcopy(result := super()._generate_single_turn(*args)))
            return result

    class Replaying(GRPOTrainer):
        config = GRPOConfig

        def __init__(self, *args, **kwargs):
            with patch("trl.trainer.grpo_trainer.VLLMGeneration"):
                super().__init__(*args, **kwargs)

        def _generate_single_turn(self, *args):
            return sampled[0]

    adapter = {"peft_config": LoraConfig(lora_alpha=64)} if server else {}
    ours = twins.train(Recording, model, folder, rows, adapter, **options, prefixed_share=0.5)
    options.pop("vllm_kwargs", None)
    theirs = twins.train(Replaying, model, folder, rows, adapter, **options)
    assert sampled[0][1] and any(each.any() for each in ours.gradients[0].values())
    torch.testing.assert_close(ours.gradients, theirs.gradients, atol=1e-5, rtol=1e-3)

    ours.plan.shares[:], ours.args.max_steps = 0.9, 2
    ours.train()
    assert ours.processing_class.decode(sampled[1][0][0]).startswith("First we add")
    assert ours.state.log_history[1]["sampling/sampling_logp_difference/mean"] < 0.01  # It has the trained weights.


@pytest.mark.parametrize("mode", ["colocate", "server"])
def test_grpo_has_trls_gradient_and_can_start_inside_a_solution(mode, model, tmp_path, request):
    arguments = model, str(tmp_path), request.getfixturevalue("server") if mode == "server" else None
    code = f"from tests.engines.test_vllm import grpo_and_compare; grpo_and_compare{arguments!r}"
    run_alone(code)


def adastar_from_an_adapter(model, folder):
    torch.manual_seed(1)  # Under one random adapter in four, two steps do not change the greedy output.
    adapter = get_peft_model(AutoModelForCausalLM.from_pretrained(model), LoraConfig(init_lora_weights=False))
    train_and_compare(tiny.save(f"{folder}/start", adapter, tiny.tokenizer()), folder, server=None)


@pytest.mark.thorough
def test_a_colocated_vllm_loads_the_base_of_an_adapter_that_trains_on(model, tmp_path):
    run_alone(f"from tests.engines.test_vllm import adastar_from_an_adapter as test; test{model, str(tmp_path)!r}")


@pytest.mark.thorough
def test_a_command_with_a_colocated_vllm_ends_without_a_traceback(model, tmp_path):
    flags = ["--model_name_or_path", model, *search_flags(model, tmp_path, 8)[2:4], "--output_dir", tmp_path / "out"]
    flags += "--use_vllm --vllm_mode colocate --reward_func tests.tiny.coin_reward --max_steps 1".split()
    flags += ["--vllm_kwargs", '{"enforce_eager": true}', "--max_completion_length", "16", "--report_to", "none"]
    result = subprocess.run([sys.executable, "-m", "trl_search", "grpo", *flags], capture_output=True, text=True)
    assert "Saved the model" in result.stdout and "Traceback" not in result.stderr
