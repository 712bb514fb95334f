"""An adapter's folder works wherever a model's does."""

import pytest
import torch
from datasets import Dataset
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from tests import tiny
from tests.fakes import builder, problems
from trl_search import BranchDPOConfig, BranchDPOTrainer, EvalConfig, SearchConfig
from trl_search.cli import main

IDS = torch.tensor([[20, 30, 40, 50]])


def save_adapter(base_dir, folder, size=0.05):
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base_dir), LoraConfig(task_type="CAUSAL_LM"))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=size)
    return tiny.save(folder, model, tiny.tokenizer())


def run(command, model, output_dir, *flags):
    main([command, "--model_name_or_path", str(model), "--output_dir", str(output_dir), *map(str, flags)])


def test_dpo_starts_from_an_adapter_which_is_also_its_reference(model_dir, tmp_path):
    adapter = save_adapter(model_dir, tmp_path / "sft", size=1.0)
    pairs = Dataset.from_list([{"prompt": "What is", "chosen": " the sum", "rejected": " the result"}])
    config = BranchDPOConfig(tmp_path / "dpo", **tiny.QUIET, max_steps=1)
    trainer = BranchDPOTrainer(adapter, None, config, None, pairs, peft_config=LoraConfig())
    expected = AutoPeftModelForCausalLM.from_pretrained(adapter)(IDS).logits
    torch.testing.assert_close(trainer.model(IDS).logits, expected)
    assert trainer.model.name_or_path == model_dir
    assert trainer.train().training_loss == pytest.approx(0.6931, abs=1e-3)


def test_a_chain_of_commands_keeps_one_adapter_and_what_it_was_trained_on(model_dir, tmp_path):
    data = builder(model_dir).build(problems(3), SearchConfig(tmp_path / "data", max_rollouts=7)).path
    Dataset.from_list(problems(4, start=50)).to_json(more := tmp_path / "more.jsonl")
    training = "--use_peft --max_steps 2 --learning_rate 1e-2 --report_to none --per_device_train_batch_size 4".split()
    sampling = ["--dataset_name", more, "--reward_func", "tests.tiny.coin_reward", "--max_completion_length", 40]
    stages = {
        "sft": ["--dataset_name", data, "--dataset_config", "sft"],
        "dpo": ["--dataset_name", data, "--dataset_config", "dpo"],
        "grpo": [*sampling, "--num_generations", 4, "--beta", 0.1],
        "adastar": sampling,
    }
    model, logits = model_dir, AutoModelForCausalLM.from_pretrained(model_dir)(IDS).logits
    for command, flags in stages.items():
        run(command, model, model := tmp_path / command, *training, *flags)
        trained = AutoPeftModelForCausalLM.from_pretrained(model)
        assert trained.peft_config["default"].base_model_name_or_path == model_dir
        assert not torch.equal(logits, logits := trained(IDS).logits) and not (model / "ref").exists()

    run("merge", model, merged := tmp_path / "merged")
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(merged)(IDS).logits, logits, atol=1e-4, rtol=1e-4)
    scores = builder(merged).evaluate(problems(1) + problems(2, start=53), EvalConfig(tmp_path / "scores"))
    assert scores.stats["trained_on"] == 2


def test_dpo_on_an_adapter_resumes_to_the_same_weights(model_dir, tmp_path):
    data = builder(model_dir).build(problems(3), SearchConfig(tmp_path / "data", max_rollouts=7)).path
    flags = ["--dataset_name", data, "--dataset_config", "dpo", "--resume_from_checkpoint", "latest"]
    flags += "--max_steps 2 --save_steps 1 --learning_rate 1e-2 --report_to none".split()
    adapter, weights = save_adapter(model_dir, tmp_path / "sft"), []
    for _ in range(2):
        run("dpo", adapter, tmp_path / "dpo", *flags)
        weights.append(AutoPeftModelForCausalLM.from_pretrained(tmp_path / "dpo").state_dict())
        (tmp_path / "dpo" / "checkpoint-2" / "trainer_state.json").unlink()
    torch.testing.assert_close(*weights)


def test_a_new_adapter_records_the_revision_of_its_base(model_dir, tmp_path):
    pairs = Dataset.from_list([{"prompt": "What is", "chosen": " the sum", "rejected": " the result"}])
    config = BranchDPOConfig(tmp_path, **tiny.QUIET, model_init_kwargs={"revision": "v2"})
    BranchDPOTrainer(model_dir, None, config, None, pairs, peft_config=LoraConfig()).save_model()
    assert LoraConfig.from_pretrained(tmp_path).revision == "v2"


def test_merging_into_bfloat16_keeps_an_update_that_is_smaller_than_its_rounding(tmp_path):
    base = tiny.model(hidden_size=256).bfloat16()
    adapter = save_adapter(tiny.save(tmp_path / "base", base, tiny.tokenizer()), tmp_path / "sft", size=5e-4)
    run("merge", adapter, tmp_path / "merged")

    def layer(model):
        return model.get_decoder().layers[0].self_attn.q_proj

    wanted = layer(AutoPeftModelForCausalLM.from_pretrained(adapter)).get_delta_weight("default").float()
    before, after = layer(base).weight, layer(AutoModelForCausalLM.from_pretrained(tmp_path / "merged")).weight

    def share_kept(weight):
        return (((weight.float() - before.float()) * wanted).sum() / wanted.square().sum()).item()

    assert after.dtype == torch.bfloat16 and share_kept(after) == pytest.approx(1, abs=0.1)
    assert share_kept((before + wanted).bfloat16()) < 0.5


def test_merge_does_not_overwrite_its_input(model_dir, tmp_path):
    adapter = save_adapter(model_dir, tmp_path / "sft")
    with pytest.raises(SystemExit, match="Give another `output_dir`"):
        run("merge", adapter, adapter)
