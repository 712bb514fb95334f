import copy
import inspect

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, PromptTuningConfig
from trl import DPOConfig, DPOTrainer

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems, solver
from trl_search import BranchDPOConfig, BranchDPOTrainer, SearchConfig
from trl_search.errors import InputError
from trl_search.packing import attention

LOSSES = "sigmoid hinge ipo exo_pair nca_pair robust bco_pair sppo_hard aot aot_unpaired"
LOSSES += " apo_zero apo_down discopop sft sigmoid_norm udpo"
QUIET = tiny.QUIET | {"logging_steps": 1}


def reply(text):
    return [{"role": "assistant", "content": text}]


def pair(chosen, rejected, question="Why?", **columns):
    return {
        "prompt": [{"role": "user", "content": question}],
        "chosen": reply(chosen),
        "rejected": reply(rejected),
        **columns,
    }


def ordinary():
    texts = ["First we add them.", "First we check the result.", "So the answer is right. " * 30, "No."]
    return Dataset.from_list([pair(texts[n % 4], texts[(n + 1 + n // 4) % 4], f"What is {n // 3}?") for n in range(8)])


@pytest.fixture(scope="module")
def tree_pairs(model_dir, tmp_path_factory):
    return (
        builder(model_dir, ScriptedEngine(solver(0.15)))
        .build(problems(2), SearchConfig(tmp_path_factory.mktemp("pairs"), max_pairs=8, stop_early=False))
        .dpo
    )


def trainer_for(
    tmp_path,
    dataset,
    architecture="llama",
    kind=BranchDPOTrainer,
    peft_config=None,
    tokenizer=None,
    model=None,
    **options,
):
    config = (BranchDPOConfig if kind is BranchDPOTrainer else DPOConfig)(
        tmp_path,
        **QUIET
        | {"per_device_train_batch_size": 4, "gradient_checkpointing": False, "pad_to_multiple_of": 8}
        | options,
    )
    reference = None if peft_config else tiny.model(architecture, seed=1)
    return kind(
        model or tiny.model(architecture),
        reference,
        config,
        train_dataset=dataset,
        eval_dataset=dataset,
        processing_class=tokenizer or tiny.tokenizer(),
        peft_config=copy.deepcopy(peft_config),
    )


def one_step(trainer):
    """The gradients that reach the optimizer, and everything that is logged."""
    gradients, tokens = {}, []
    trainer.args.max_steps = 1
    trainer.create_optimizer().register_step_pre_hook(
        lambda *_: gradients.update(
            {name: weight.grad.clone() for name, weight in trainer.model.named_parameters() if weight.grad is not None}
        )
    )
    trainer.model.get_input_embeddings().register_forward_hook(lambda _, ids, output: tokens.append(ids[0].shape))
    trainer.train()
    return gradients, trainer.state.log_history[0], tokens[-1]


def assert_same_step(first, second, packs=True):
    (gradients, logs, shape), (expected_gradients, expected_logs, padded) = one_step(first), one_step(second)
    assert (shape[0] == 1 and shape[1] < padded.numel()) == packs
    assert logs == pytest.approx(expected_logs, rel=2e-4, abs=2e-5)
    assert any(gradient.any() for gradient in gradients.values())
    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-3, atol=1e-5)


def assert_same_as_trl(tmp_path, packs=True, **options):
    assert_same_step(
        *(trainer_for(tmp_path, ordinary(), kind=kind, **options) for kind in (BranchDPOTrainer, DPOTrainer)), packs
    )


@pytest.mark.parametrize("loss", LOSSES.split())
def test_every_loss_equals_trls(loss, tmp_path):
    assert_same_as_trl(tmp_path, loss_type=[loss], label_smoothing=0.1)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize(
    "architecture", ["llama", "qwen2", "qwen3", "gpt2", "mistral", "gemma3_text", "gemma2", "mixtral"]
)
def test_every_architecture_equals_trls(architecture, checkpointing, tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK", 16)
    assert_same_as_trl(tmp_path, architecture=architecture, gradient_checkpointing=checkpointing)


@pytest.mark.parametrize(
    "options",
    [
        {"peft_config": LoraConfig(init_lora_weights=False), "gradient_checkpointing": True},
        {"gradient_accumulation_steps": 2},
        {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": True}},
        {"precompute_ref_log_probs": True},
        {"ld_alpha": 0.3, "use_weighting": True},
        {"max_length": 24},
    ],
    ids=lambda options: "+".join(options),
)
def test_other_options_equal_trls(options, tmp_path):
    assert_same_as_trl(tmp_path, **options)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"architecture": "lfm2"}, "conv layers"),
        ({"architecture": "bloom"}, "attention interface"),
        ({"peft_config": PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)}, "adapter"),
    ],
)
def test_what_cannot_be_packed_takes_trls_path_and_says_so_once(options, reason, tmp_path, caplog):
    assert_same_as_trl(tmp_path, packs=False, gradient_accumulation_steps=2, **options)
    assert caplog.text.count("without shared-prefix packing") == 1 and reason in caplog.text


def test_an_unknown_model_that_mixes_tokens_is_found_by_trial(tmp_path, caplog):
    model = tiny.model()
    model.model.layers[0].mlp.register_forward_hook(lambda module, inputs, output: output + output.roll(1, 1))
    assert one_step(trainer_for(tmp_path, ordinary(), model=model))[2][0] == 8
    assert "a trial gave other" in caplog.text


@pytest.mark.parametrize("options", [{}, {"precompute_ref_log_probs": True, "ld_alpha": 0.5}])
def test_tree_pairs_give_the_same_packed_and_unpacked_with_metrics_for_each_kind(options, tmp_path, tree_pairs):
    options = options | {"per_device_train_batch_size": len(tree_pairs)}
    trainers = [trainer_for(tmp_path, tree_pairs, pack_shared_prefixes=packs, **options) for packs in (True, False)]
    assert_same_step(*trainers)
    logs, share = trainers[0].evaluate(), sum(map(bool, tree_pairs["chosen_step"])) / len(tree_pairs)
    for metric in ("eval_rewards/margins", "eval_rewards/accuracies"):
        assert logs[metric] == pytest.approx(
            share * logs[f"{metric}/step"] + (1 - share) * logs[f"{metric}/branch"], abs=1e-4
        )


def decoded(trainer, index):
    row = trainer.train_dataset[index]
    return [trainer.processing_class.decode(row[f"{part}_ids"]) for part in ("prompt", "chosen", "rejected")]


def test_the_prefix_is_context_and_only_a_branch_ends_its_turn(tmp_path):
    sides, opening = (
        ("One.\n\nTwo.\n\nYes.", "One.\n\nSix.\n\nNo."),
        "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n",
    )
    rows = [
        pair(*sides, prefix="One.\n\n", chosen_step="Two.\n\n", rejected_step="Six.\n\n"),
        pair(*sides, prefix="One.\n\n"),
        pair(*sides),
        pair("So the answer is", "So the result is", prefix="So the "),
    ]
    trainer = trainer_for(tmp_path, Dataset.from_list(rows))
    assert decoded(trainer, 0) == [opening + "One.\n\n", "Two.\n\n", "Six.\n\n"] or decoded(trainer, 0) == [
        opening + "One.",
        "\n\nTwo.\n\n",
        "\n\nSix.\n\n",
    ]
    assert [side.lstrip("\n") for side in decoded(trainer, 1)[1:]] == [
        "Two.\n\nYes.<|im_end|>",
        "Six.\n\nNo.<|im_end|>",
    ]
    assert decoded(trainer, 2) == [opening, *(f"{side}<|im_end|>\n" for side in sides)]
    # " answer" is one token, which begins inside the prefix.
    assert decoded(trainer, 3) == [opening + "So the", " answer is<|im_end|>", " result is<|im_end|>"]


def test_plain_text_pairs_get_one_end_token_on_a_branch_and_none_on_a_step(tmp_path):
    row = {"prompt": "Q:", "chosen": " a. b. c", "rejected": " a. x. y", "prefix": " a."}
    trainer = trainer_for(tmp_path, Dataset.from_list([row | {"chosen_step": " b.", "rejected_step": " x."}, row]))
    assert decoded(trainer, 0) == ["Q: a.", " b.", " x."] and decoded(trainer, 1)[1] == " b. c<|im_end|>"


@pytest.mark.parametrize(
    "template", ["qwen2_5", "qwen3", "qwen3_8", "deepseekv3_v5", "deepseek_r1_distill_v2", "llama3_2"]
)
def test_reasoning_is_trained_on_once_under_any_students_template(template, tmp_path):
    row = pair(
        "<think>\nFirst. Good.\n</think>\n\nYes.", "<think>\nFirst. Bad.\n</think>\n\nNo.", prefix="<think>\nFirst."
    )
    prompt, chosen, _ = decoded(
        trainer_for(tmp_path, Dataset.from_list([row]), tokenizer=tiny.tokenizer(tiny.trl_template(template))), 0
    )
    assert prompt.endswith("<think>\nFirst.") and chosen.startswith(" Good.\n</think>\n\nYes.")
    assert (prompt + chosen).count("<think>") == (prompt + chosen).count("</think>") == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (pair("a b", "x c", prefix="a"), "`rejected` that does not begin with its `prefix`"),
        (pair("a b", "a b", prefix="a"), "identical sides"),
        (pair("a b", "a c", prefix="a", chosen_step=" b"), "only one of"),
        (pair("a b", "a c", prefix="a", chosen_step=" z", rejected_step=" c"), "`chosen_step` does not follow"),
    ],
)
def test_a_bad_pair_is_reported_with_its_row(row, message, tmp_path):
    good = pair("a b", "a c", prefix="a", chosen_step=" b", rejected_step=" c")
    with pytest.raises(InputError, match=f"Row 1 of the train dataset has .*{message}"):
        trainer_for(tmp_path, Dataset.from_list([good, row]))


def test_pairs_with_no_difference_left_are_dropped_and_counted(tmp_path, caplog):
    long = "So the answer is right. " * 9
    rows = [pair("Yes", "No"), pair(long + "Yes", long + "No"), pair("Same", "Same")]
    assert len(trainer_for(tmp_path, Dataset.from_list(rows), max_length=30).train_dataset) == 1
    assert "Dropped 2 of 3 train pairs" in caplog.text and "identical sides in 1 rows, among them [2]" in caplog.text
    with pytest.raises(InputError, match="`max_length`"):
        trainer_for(tmp_path, Dataset.from_list(rows[1:2]), max_length=30)


def test_streams_and_implicit_prompts_train(tmp_path, tree_pairs):
    implicit = ordinary().map(
        lambda row: {side: row["prompt"] + row[side] for side in ("chosen", "rejected")}, remove_columns="prompt"
    )
    for dataset in (implicit, tree_pairs.to_iterable_dataset()):
        assert one_step(trainer_for(tmp_path, dataset, max_steps=1))[2][0] == 1


def test_grouping_keeps_a_problems_pairs_together_and_resumes_exactly(tmp_path):
    options = {"group_by_problem": True, "per_device_train_batch_size": 2, "max_steps": 7, "learning_rate": 1e-2}
    whole = trainer_for(tmp_path, ordinary(), save_strategy="steps", save_steps=5, **options)
    groups = [index // 3 for index in whole._get_train_sampler()]
    assert groups == sorted(groups, key=groups.index) and len(groups) == 8
    whole.train()
    resumed = trainer_for(tmp_path, ordinary(), **options)
    resumed.train(str(tmp_path / "checkpoint-5"))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert whole.model.config._attn_implementation == "sdpa"


def test_the_constructor_and_the_defaults_are_trls(tmp_path):
    assert inspect.signature(BranchDPOTrainer.__init__) == inspect.signature(DPOTrainer.__init__)
    ours, theirs = (config(tmp_path, use_cpu=True, bf16=False).to_dict() for config in (BranchDPOConfig, DPOConfig))
    assert ours == theirs | {"pack_shared_prefixes": True, "group_by_problem": False}
