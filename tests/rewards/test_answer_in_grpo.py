"""`answer_reward` inside TRL's own trainer, whose completions lack the opening and the special tokens."""

import pytest
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import add_response_schema

from tests import tiny
from trl_search import answer_reward

UNFINISHED, FINISHED = r"Maybe \boxed{16}. Wait", "Maybe \\boxed{15}. No.\n</think>\n\nSo it is 16"
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"


def rewards_in_grpo(folder, template, completions, special=(), parsed=False, **options):
    tokenizer = tiny.tokenizer(tiny.trl_template(template))
    tokenizer.add_tokens(list(special), special_tokens=True)
    rewards = []

    def recorded_reward(**arguments):
        rewards.extend(answer_reward(**arguments))
        return rewards

    class ScriptedTrainer(GRPOTrainer):
        def _generate_single_turn(self, *args, **kwargs):
            _, *rest = super()._generate_single_turn(*args, **kwargs)
            return [[*tokenizer.encode(text), tokenizer.eos_token_id] for text in completions], *rest

    sizes = {"per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 2, "max_steps": 1}
    ScriptedTrainer(
        tiny.model(vocab_size=len(tokenizer)),
        recorded_reward,
        GRPOConfig(str(folder), **sizes, **tiny.QUIET, **options),
        Dataset.from_list([{"prompt": [{"role": "user", "content": "What is 4 * 4?"}], "answer": "16"}]),
        processing_class=add_response_schema(tokenizer) if parsed else tokenizer,
    ).train()
    return rewards


@pytest.mark.parametrize("parsed", [False, True])
@pytest.mark.parametrize("template", ["qwen3_5_think", "deepseek_r1_distill"])
def test_thinking_that_the_template_opened_must_end(template, parsed, tmp_path):
    assert rewards_in_grpo(tmp_path, template, [UNFINISHED, FINISHED], parsed=parsed) == [0.0, 1.0]


def test_nothing_is_open_where_thinking_is_turned_off(tmp_path):
    options = {"chat_template_kwargs": {"enable_thinking": False}}
    assert rewards_in_grpo(tmp_path, "qwen3_5_think", [r"\boxed{16}", "It is 15."], **options) == [1.0, 0.0]


def test_markup_in_special_tokens_is_seen(tmp_path):
    completions = [ANALYSIS + UNFINISHED, rf"{ANALYSIS}\boxed{{15}}? No.{FINAL}16"]
    special = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"]
    assert rewards_in_grpo(tmp_path, "gptoss", completions, special) == [0.0, 1.0]
