"""On the same completions, the loss and every gradient are `GRPOTrainer`'s."""

from math import prod

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig

from tests import tiny
from tests.trainers.grpo.twins import Ours, Theirs, prompts, train

LOSSES = ["grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo"]
SOME_DEAD = [0, 1, 1, 0, 1, 0, 0, 0]
MAY_DIFFER = ("entropy", "clip_ratio", "cispo_clip_ratio", "vespo/", "kl")
"""The manual names these."""


def twins(model, folder, rows=None, arguments=dict, **options):
    theirs, ours = (
        train(kind, model, folder, rows or prompts(SOME_DEAD), arguments(), **options) for kind in (Theirs, Ours)
    )
    assert any(gradient.any() for gradient in theirs.gradients[0].values())
    torch.testing.assert_close(ours.gradients, theirs.gradients, rtol=1e-3, atol=2e-5)
    for expected, logged in zip(theirs.state.log_history[:-1], ours.state.log_history, strict=False):
        same = [name for name in expected if not name.startswith(MAY_DIFFER) and name != "step_time"]
        assert [logged[name] for name in same] == pytest.approx([expected[name] for name in same], rel=1e-3, abs=1e-5)
    return theirs, ours


def tokens(trainer):
    """Apart from the trial, which reads 4 x 24 tokens and then packs them."""
    return sum(map(prod, trainer.shapes[2 * isinstance(trainer, Ours) :]))


@pytest.mark.parametrize("beta", [0.0, 0.1])
@pytest.mark.parametrize("loss_type", LOSSES)
def test_each_loss_over_two_iterations(loss_type, beta, model_dir, tmp_path, caplog):
    theirs, ours = twins(model_dir, tmp_path, loss_type=loss_type, beta=beta, num_iterations=2)
    assert all(rows == 1 for rows, _ in ours.shapes[1:])
    assert tokens(ours) < tokens(theirs) * (0.7 if beta else 0.4)
    assert caplog.text.count("because `beta` gives them a gradient") == bool(beta)


@pytest.mark.parametrize(
    "options",
    [
        {"gradient_accumulation_steps": 2, "steps_per_generation": 4, "max_steps": 3},
        {"gradient_accumulation_steps": 4, "steps_per_generation": 2},
        {"gradient_accumulation_steps": 3, "steps_per_generation": 2},
        {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 1, "gradient_checkpointing": True},
        {"mask_truncated_completions": True, "temperature": 0.7, "pad_to_multiple_of": 8},
        {"importance_sampling_level": "sequence", "loss_type": "grpo", "num_iterations": 2, "scale_rewards": "batch"},
        {"off_policy_mask_threshold": 1e-3, "num_iterations": 2},
        {"multi_objective_aggregation": "normalize_then_sum"},
        {"entropy_coef": 0.1},
        {"top_entropy_quantile": 0.5},
    ],
    ids=lambda options: ",".join(options),
)
def test_other_options(options, model_dir, tmp_path):
    twins(model_dir, tmp_path, **options)


@pytest.mark.parametrize("beta", [0.0, 0.1])
def test_lora(beta, model_dir, tmp_path):
    twins(model_dir, tmp_path, arguments=lambda: {"peft_config": LoraConfig(lora_alpha=64)}, beta=beta)


@pytest.mark.parametrize(
    ("architecture", "options", "packs"),
    [
        ("mixtral", {}, True),
        ("mixtral", {"router_aux_loss_coef": 0.0}, True),
        ("gemma3_text", {}, True),
        ("gpt2", {}, False),
        ("lfm2", {}, False),
    ],
)
def test_architectures(architecture, options, packs, tmp_path, caplog):
    model = tiny.save(tmp_path / "model", tiny.model(architecture), tiny.tokenizer())
    twins(model, tmp_path, **options)
    assert caplog.text.count("without shared-prefix packing") == (not packs)


def test_a_step_with_no_live_group_gives_zeros_so_that_adam_goes_on(model_dir, tmp_path):
    rows = prompts([0, 1, 1, 0, 0, 0, 0, 0])
    theirs, ours = twins(model_dir, tmp_path, rows, optim="adamw_torch", learning_rate=1e-3, adam_epsilon=1e-4)
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())
    assert len(ours.shapes) == 2 + 2 + 1
    assert [entry["groups/dead"] for entry in ours.state.log_history[:2]] == [0.5, 1.0]
    assert ours.state.log_history[1]["entropy"] is None


def test_entropy_is_that_of_the_live_rows(model_dir, tmp_path):
    one_batch = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1, "max_steps": 1}
    ours = train(Ours, model_dir, tmp_path, prompts([1, 0]), **one_batch)
    theirs = train(Theirs, model_dir, tmp_path, prompts([1]), **one_batch | {"per_device_train_batch_size": 4})
    assert ours.state.log_history[0]["entropy"] == pytest.approx(theirs.state.log_history[0]["entropy"], rel=1e-4)


def test_images_also_when_only_dead_rows_have_them(vlm_dir, tmp_path):
    images = [[tiny.picture("red")], [], [tiny.picture("blue"), tiny.picture("red")], []] * 2
    rows = zip(prompts([1, 1, 0, 0, 0, 1, 0, 0]), images, strict=True)
    rows = Dataset.from_list([row | {"images": each} for row, each in rows])
    _, ours = twins(vlm_dir, tmp_path, rows)
    assert any(gradient.any() for name, gradient in ours.gradients[0].items() if "vision" in name)


def test_evaluation_logs_what_trl_logs(model_dir, tmp_path):
    both = twins(model_dir, tmp_path, max_steps=1)
    expected, logged = (trainer.evaluate(prompts(SOME_DEAD)) for trainer in both)
    same = [name for name in expected if "second" not in name and "time" not in name]
    assert [logged[name] for name in same] == pytest.approx([expected[name] for name in same], rel=1e-3, abs=1e-5)


def test_a_groups_prompt_runs_once_also_with_dropout(model_dir, tmp_path, caplog):
    ours = train(
        Ours, model_dir, tmp_path, prompts([1] * 4), {"peft_config": LoraConfig(lora_dropout=0.1)}, max_steps=1
    )
    logged = ours.state.log_history[0]
    prompt_tokens = logged["num_tokens"] - logged["tokens/generated"]
    assert tokens(ours) <= prompt_tokens / 4 + logged["tokens/generated"] and "without shared" not in caplog.text
