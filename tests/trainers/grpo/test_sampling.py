"""The default engine stands in for `generate`, with TRL's tools, environments and rollout functions around it."""

import pytest
import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from tests import tiny
from tests.trainers.grpo.twins import OPTIONS, prompts, reward
from trl_search import SearchGRPOConfig, SearchGRPOTrainer

pytestmark = pytest.mark.filterwarnings("ignore:.*experimental")
ROWS = prompts([1, 0, 1, 1] * 2)


def make(model, folder, rows=ROWS, arguments=None, **options):
    return SearchGRPOTrainer(model, reward, SearchGRPOConfig(folder, **OPTIONS | options), rows, **arguments or {})


def first_turn(trainer, rows):
    from trl.data_utils import prepare_multimodal_messages

    with_images = [prepare_multimodal_messages(row["prompt"], row["images"]) for row in rows if "images" in row]
    return trainer._generate_single_turn(*trainer._tokenize_prompts(with_images or list(rows["prompt"])), 1)[0]


def with_images():
    images = [[tiny.picture("red")], [tiny.picture("red")], [], [tiny.picture("blue"), tiny.picture("red")]]
    return Dataset.from_list([row | {"images": each} for row, each in zip(prompts([1] * 4), images, strict=True)])


@pytest.mark.parametrize("sees", [False, True])
@pytest.mark.parametrize(
    "options", [{"top_k": 1, "repetition_penalty": 1.5}, {"generation_kwargs": {"do_sample": False}}]
)
def test_it_samples_what_generate_would(sees, options, model_dir, vlm_dir, tmp_path):
    model, rows = (vlm_dir, with_images()) if sees else (model_dir, ROWS)
    ours = make(model, tmp_path, rows, **options)
    ours.model.generate = None
    theirs = GRPOTrainer(model, reward, GRPOConfig(tmp_path, **OPTIONS | options), rows)
    assert first_turn(ours, rows) == first_turn(theirs, rows)


@pytest.mark.parametrize(
    ("options", "own", "reason"),
    [
        ({"generation_kwargs": {"no_repeat_ngram_size": 2}}, {}, "`no_repeat_ngram_size` is set"),
        ({}, {"bad_words_ids": [[20]]}, "`bad_words_ids` is set"),
        ({"top_p": 0.9}, {"min_p": 0.1}, "opposite orders"),
    ],
)
def test_what_the_engine_cannot_honour_is_left_to_generate(options, own, reason, tmp_path, caplog):
    model = tiny.model(brief=True)
    model.generation_config.update(do_sample=True, **own)
    make(model, tmp_path, arguments={"processing_class": tiny.tokenizer()}, **options).train()
    assert caplog.text.count(reason) == 1


@pytest.mark.parametrize("sees", [False, True])
def test_trls_own_config_trains_and_resumes_to_the_same_weights(sees, model_dir, vlm_dir, tmp_path):
    def train(checkpoint):
        config = GRPOConfig(tmp_path, **OPTIONS | {"save_strategy": "steps", "save_steps": 1})
        trainer = SearchGRPOTrainer(vlm_dir if sees else model_dir, reward, config, with_images() if sees else ROWS)
        trainer.train(checkpoint)
        return trainer

    whole, resumed = train(None), train(str(tmp_path / "checkpoint-1"))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())
    assert resumed.progress == whole.progress and whole.state.log_history[1]["grad_norm"] > 0
    assert 0 < whole.progress.trained_tokens <= whole.progress.generated_tokens


def test_a_stream_trains(model_dir, tmp_path):
    trainer = make(model_dir, tmp_path, ROWS.to_iterable_dataset())
    trainer.train()
    assert (trainer.progress.groups, trainer.state.log_history[0]["groups/dead"]) == (8, 0.25)


def both_train_alike(model, folder, kinds=(GRPOTrainer, SearchGRPOTrainer), **arguments):
    trainers = [
        kind(model, reward, GRPOConfig(folder, **OPTIONS | {"max_completion_length": 99}), ROWS, **arguments)
        for kind in kinds
    ]
    for trainer in trainers:
        trainer.train()
    assert trainers[0].state.log_history[0]["grad_norm"] > 0
    torch.testing.assert_close(trainers[1].model.state_dict(), trainers[0].model.state_dict())
    return trainers[1]


def test_a_rollout_func_with_its_own_mask_gives_trls_weights(model_dir, tmp_path):
    def roll_out(prompts, trainer):
        completions = [[20 + row, 30, 31 + row * 3, 2] for row in range(len(prompts))]
        output = {"prompt_ids": trainer._tokenize_prompts(prompts)[0], "completion_ids": completions}
        return output | {"logprobs": [[0.0] * 4] * len(prompts), "env_mask": [[1, 0, 1, 1]] * len(prompts)}

    assert both_train_alike(model_dir, tmp_path, rollout_func=roll_out).progress.generated_tokens == 2 * 16 * 3


def add(a: int) -> int:
    """Adds one.

    Args:
        a: A number.
    """
    return a + 1


class Counter:
    def reset(self, **columns):
        return " Count."

    def add(self, a: int) -> int:
        """Adds two.

        Args:
            a: A number.
        """
        return a + 2


@pytest.mark.parametrize(
    "arguments", [{"tools": [add]}, {"environment_factory": Counter}], ids=["tools", "environment"]
)
def test_tools_and_environments_give_trls_weights(arguments, tmp_path):
    """Every other row first calls the tool. What follows the call is really sampled, and greedy."""
    tokenizer = tiny.tokenizer_for("qwen3", "<|im_end|>")
    call = tokenizer.encode('<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call><|im_end|>')

    class Calling:
        def _generate_single_turn(self, prompt_ids, *rest):
            if len(prompt_ids) == 16:
                return [call if row % 2 else [20 + row, 2] for row in range(16)], None, None
            self.generation_kwargs["top_k"] = self.generation_config.top_k = 1
            return super()._generate_single_turn(prompt_ids, *rest)

    built = tiny.model(brief=True, vocab_size=len(tokenizer), max_position_embeddings=2048)
    kinds = [type("Trainer", (Calling, kind), {}) for kind in (GRPOTrainer, SearchGRPOTrainer)]
    ours = both_train_alike(tiny.save(tmp_path / "model", built, tokenizer), tmp_path, kinds, **arguments)
    assert ours.state.log_history[0]["tools/call_frequency"] == 0.5
