"""Our trainers train on a solution's end, and the saved model stops there."""

import json
from contextlib import contextmanager

import pytest
from datasets import Dataset
from peft import LoraConfig
from transformers import GenerationConfig
from trl import DPOConfig

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems
from trl_search import AdaSTaRConfig, AdaSTaRTrainer, BranchDPOConfig, BranchDPOTrainer, SearchConfig
from trl_search.errors import InputError

QUIET = tiny.QUIET | {"max_steps": 1, "per_device_train_batch_size": 2}


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    """As Qwen's base models: it has a chat template, and its EOS is not that template's end of turn."""
    tokenizer = tiny.tokenizer_for("qwen2_5_base", "<|endoftext|>")
    model = tiny.model(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id)
    return tiny.save(tmp_path_factory.mktemp("base"), model, tokenizer), tokenizer


def saved_stops(folder, tokenizer):
    return set(tokenizer.convert_ids_to_tokens(GenerationConfig.from_pretrained(folder).eos_token_id))


@pytest.mark.parametrize(("ending", "peft_config"), [("<|im_end|>", None), ("<|endoftext|>", LoraConfig())])
def test_adastar_trains_the_sampled_ending_and_stops_at_it(ending, peft_config, base_model, tmp_path):
    model, tokenizer = base_model
    trainer = AdaSTaRTrainer(
        model, AdaSTaRConfig(tmp_path, **QUIET), train_dataset=problems(9), peft_config=peft_config
    )
    trainer._live.current = contextmanager(lambda: (yield ScriptedEngine(tokenizer=tokenizer, ending=ending)))
    trainer.train()
    for example in trainer.adastar.examples:
        labels = [label for label in trainer._rows.sequence([example])["labels"] if label != -100]
        assert tokenizer.decode(labels) == example.text + ending
    assert trainer.adastar.examples and trainer.adastar.metrics["truncated_share"] == 0
    trainer.save_model()
    assert saved_stops(tmp_path, tokenizer) == {"<|im_end|>", "<|endoftext|>"}


def test_branch_dpo_saves_a_model_that_stops_at_the_end_of_its_turn(base_model, tmp_path):
    model, tokenizer = base_model
    run = builder(model, ScriptedEngine(tokenizer=tokenizer, ending="<|im_end|>")).build(
        problems(1), SearchConfig(tmp_path / "data")
    )
    BranchDPOTrainer(model, args=BranchDPOConfig(tmp_path / "dpo", **QUIET), train_dataset=run.dpo).save_model()
    assert saved_stops(tmp_path / "dpo", tokenizer) == {"<|im_end|>", "<|endoftext|>"}


def pairs(*lengths, **columns):
    def row(length):
        sides = {
            side: [{"role": "assistant", "content": side + "!" * length + " END"}] for side in ("chosen", "rejected")
        }
        return {"prompt": [{"role": "user", "content": "Why?"}], **sides, **columns}

    return Dataset.from_list(list(map(row, lengths)))


def last_words(trainer):
    batch = trainer.data_collator(list(trainer.train_dataset))
    decode = trainer.processing_class.decode
    return [decode(ids[mask == 1][-5:]) for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)]


@pytest.mark.parametrize("config_type", [BranchDPOConfig, DPOConfig])
def test_by_default_tree_pairs_are_trained_whole_and_other_pairs_as_in_trl(config_type, model_dir, tmp_path):
    config = config_type(tmp_path, **QUIET)
    assert (
        last_words(BranchDPOTrainer(model_dir, args=config, train_dataset=pairs(9, 1100, prefix="")))
        == [" END<|im_end|>"] * 4
    )
    assert last_words(BranchDPOTrainer(model_dir, args=config, train_dataset=pairs(1100))) == ["!!!!!"] * 2
    assert json.loads(config.to_json_string())["max_length"] == 1024


def test_a_length_that_is_set_drops_and_counts_tree_pairs(model_dir, tmp_path, caplog):
    config = BranchDPOConfig(tmp_path, max_length=1024, **QUIET)
    assert (
        last_words(BranchDPOTrainer(model_dir, args=config, train_dataset=pairs(9, 1100, prefix="")))
        == [" END<|im_end|>"] * 2
    )
    assert "Dropped 1 of 2 train pairs" in caplog.text
    with pytest.raises(InputError, match=r"`max_length` \(1024\)"):
        BranchDPOTrainer(model_dir, args=config, train_dataset=pairs(1100, prefix=""))


def test_the_same_holds_with_images(vlm_dir, tmp_path, caplog):
    rows = pairs(9, 300, prefix="", images=[tiny.picture("red")])
    trainer = BranchDPOTrainer(vlm_dir, args=BranchDPOConfig(tmp_path, max_length=200, **QUIET), train_dataset=rows)
    assert last_words(trainer) == [" END<|im_end|>"] * 2 and "Dropped 1 of 2 train pairs" in caplog.text
