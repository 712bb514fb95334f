"""Each trainer's steps on one stand-in for a GPU, and on a model split over two, against the CPU's."""

import os
from contextlib import contextmanager

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig

from tests import tiny
from tests.fakes import ScriptedEngine, problems
from tests.strict_device import in_own_process, place, strict_device
from tests.trainers.grpo import twins
from trl_search import (
    AdaSTaRConfig,
    AdaSTaRTrainer,
    BranchDPOConfig,
    BranchDPOTrainer,
    SearchGRPOConfig,
    SearchGRPOTrainer,
)

TWO_STEPS = {"max_steps": 2, "logging_steps": 1, "per_device_train_batch_size": 2, "optim": "sgd"}
OPTIONS = tiny.QUIET | TWO_STEPS | {"learning_rate": 0.1, "dataloader_pin_memory": False, "pad_to_multiple_of": 8}
PAIRS = [
    {"prompt": "What is the sum?", "chosen": " First we add them. Yes.", "rejected": " First we check. No."} | columns
    for columns in (
        {"prefix": " First we", "chosen_step": " add them.", "rejected_step": " check."},
        {"prefix": " First", "chosen_step": None, "rejected_step": None},
    )
]


def dpo(load, options, architecture="llama", peft_config=None):
    model, reference = load(architecture, 0), load(architecture, 1)
    rows, config = Dataset.from_list(PAIRS), BranchDPOConfig(**options)
    trainer = BranchDPOTrainer(
        model, reference, config, None, rows, rows, processing_class=tiny.tokenizer(), peft_config=peft_config
    )
    trainer.rows_read = []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, output: trainer.rows_read.append(len(ids[0])))
    return trainer


def dpo_with_lora_and_a_window(load, options):
    return dpo(load, options, "gemma3_text", LoraConfig(target_modules=["q_proj", "v_proj"]))


def dpo_with_experts_and_a_precomputed_reference(load, options):
    return dpo(load, options | {"precompute_ref_log_probs": True, "ld_alpha": 0.5}, "mixtral")


def dpo_unpacked(load, options):
    return dpo(load, options | {"pack_shared_prefixes": False})


def adastar(load, options):
    rows, config = Dataset.from_list(problems(6)), AdaSTaRConfig(**options, initial_steps=1)
    trainer = AdaSTaRTrainer(load("llama", 0), config, None, rows, rows.take(2), processing_class=tiny.tokenizer())
    trainer._live.current = contextmanager(lambda: (yield ScriptedEngine()))
    return trainer


def grpo(load, options):
    rows = twins.prompts([1, 0, 1, 1])
    options = options | {"per_device_train_batch_size": 8, "per_device_eval_batch_size": 4, "num_generations": 4}
    config = SearchGRPOConfig(**options, max_completion_length=6, shuffle_dataset=False)
    return SearchGRPOTrainer(load("llama", 0), twins.reward, config, rows, rows.take(1), tiny.tokenizer())


def outcome(trainer):
    """The trained weights, and every number that is logged but the times."""
    trainer.train()
    trainer.evaluate()
    logs = {
        f"{index}/{name}": value
        for index, entry in enumerate(trainer.state.log_history)
        for name, value in entry.items()
        if not any(word in name for word in ("time", "second"))
    }
    return {name: weight.detach().cpu() for name, weight in trainer.model.named_parameters()}, logs


TRAINERS = [dpo, dpo_with_lora_and_a_window, dpo_with_experts_and_a_precomputed_reference, dpo_unpacked, adastar, grpo]


@pytest.mark.parametrize("name", [make.__name__ for make in TRAINERS])
@in_own_process
def test_training_gives_the_cpus_weights_and_logs_on_one_device_and_on_two(name, tmp_path):
    make = globals()[name]
    expected_weights, expected_logs = outcome(make(tiny.model, OPTIONS | {"output_dir": tmp_path / "cpu"}))
    assert expected_logs["0/grad_norm"] > 0

    with strict_device() as device:
        os.environ["ACCELERATE_TORCH_DEVICE"] = str(device)
        for devices in (1, 2):
            options = OPTIONS | {"output_dir": tmp_path / str(devices), "use_cpu": False}
            trainer = make(lambda *model, devices=devices: place(tiny.model(*model), devices), options)
            weights, logs = outcome(trainer)
            assert len({weight.device for weight in trainer.model.parameters() if not weight.is_cpu}) == devices
            assert make in (adastar, grpo) or trainer.rows_read[-1] == (4 if make is dpo_unpacked else 1)
            torch.testing.assert_close(logs, expected_logs, rtol=1e-3, atol=1e-4)
            torch.testing.assert_close(weights, expected_weights, rtol=1e-3, atol=1e-5)
