"""What a build writes, TRL's own trainers take as it is."""

import math

import pytest
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems
from trl_search import SearchConfig, SearchDatasetBuilder

QUIET = tiny.QUIET | {"max_steps": 1, "per_device_train_batch_size": 2}


@pytest.mark.parametrize("template", [tiny.CHATML, None], ids=["chat", "base"])
def test_a_real_search_trains_sft_and_dpo(template, model_dir, tmp_path):
    tokenizer = tiny.tokenizer(template)
    search = SearchDatasetBuilder(model_dir, processing_class=tokenizer, reward_func=tiny.coin_reward)
    run = search.build(problems(3), SearchConfig(tmp_path / "data", max_rollouts=7, max_completion_length=80))
    sft = SFTTrainer(
        model_dir, SFTConfig(tmp_path / "sft", **QUIET), train_dataset=run.sft, processing_class=tokenizer
    )
    assert 0 < sft.train().training_loss < 20
    dpo = DPOTrainer(
        model_dir, args=DPOConfig(tmp_path / "dpo", **QUIET), train_dataset=run.dpo, processing_class=tokenizer
    )
    assert dpo.train().training_loss == pytest.approx(math.log(2), abs=1e-3)


@pytest.mark.parametrize(
    ("template", "kwargs", "sampled", "row_format"),
    [
        ("qwen3", None, "<think>\nREASON\n</think>\n\n0", "conversational"),
        ("qwen3", {"enable_thinking": False}, "REASON: 0", "conversational"),
        ("qwen3_5_think", None, "REASON\n</think>\n\n0", None),
        ("deepseek_r1_distill_v2", None, "<think>\nREASON\n</think>\n\n0", "rendered"),
        ("deepseekv3_v5", {"thinking": True}, "REASON\n</think>\n\n0", "rendered"),
        ("qwen3_8", None, "REASON\n</think>\n\n0", "rendered"),
    ],
)
def test_sft_trains_on_what_was_sampled_whatever_the_template(
    template, kwargs, sampled, row_format, model_dir, tmp_path
):
    tokenizer = tiny.tokenizer(tiny.trl_template(template))
    engine = ScriptedEngine(lambda *_: sampled, tokenizer)
    run = builder(model_dir, engine).build(
        problems(1), SearchConfig(tmp_path / "data", max_rollouts=1, chat_template_kwargs=kwargs)
    )
    trainer = SFTTrainer(
        model_dir, SFTConfig(tmp_path / "sft", **QUIET), train_dataset=run.sft, processing_class=tokenizer
    )
    trained = tokenizer.decode(trainer.train_dataset[0]["input_ids"])
    assert trained.startswith(engine.prompts()[0] + sampled) and trained.count("<think>") == 1
    assert row_format in (run.stats["row_format"], None)
    assert "REASON" in run.export(keep_conversational=True).sft[0]["completion"][0]["content"]
