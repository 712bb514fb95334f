import json
from contextlib import contextmanager

import pytest
import torch
from datasets import Dataset, load_dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer

from tests import tiny
from tests.fakes import ScriptedEngine, problems, solver
from tests.tiny import QUIET
from trl_search import AdaSTaRConfig, AdaSTaRTrainer
from trl_search.errors import InputError, RunError
from trl_search.problems.config import INSTRUCTION

SMALL = {
    "per_device_train_batch_size": 2,
    "initial_steps": 2,
    "step_growth": 1.5,
    "max_steps": 5,
    "learning_rate": 1e-3,
    "pad_to_multiple_of": None,
}


def trainer_for(model_dir, tmp_path, dataset=None, engine=None, trainer=None, **options):
    """With an `engine`, sampling is scripted. Without, the tiny model samples and a coin grades."""
    trainer = ({} if engine else {"reward_func": tiny.coin_reward}) | (trainer or {})
    config = AdaSTaRConfig(tmp_path, **QUIET | SMALL | ({} if engine else {"max_completion_length": 40}) | options)
    made = AdaSTaRTrainer(model_dir, config, train_dataset=dataset or Dataset.from_list(problems(30)), **trainer)
    if engine:
        made._live.current = contextmanager(lambda: (yield engine))
    return made


def iterations(trainer):
    logs = [entry for entry in trainer.state.log_history if "adastar/iteration" in entry]
    return [{name.removeprefix("adastar/"): value for name, value in entry.items()} for entry in logs]


def trained_batches(trainer):
    batches, collator = [], trainer.data_collator
    trainer.data_collator = lambda rows: batches.append(collator(rows)) or batches[-1]
    trainer.train()
    return batches


def test_the_schedule_is_the_papers(tmp_path):
    config = AdaSTaRConfig(tmp_path, use_cpu=True)
    assert [config.steps_in(t) for t in range(1, 11)] == [40, 48, 57, 69, 82, 99, 119, 143, 171, 206]


def test_the_worked_example(model_dir, tmp_path):
    outcomes = {0: [1], 1: [0, 1], 2: [0, 0], 3: [1], 4: [1], 5: [1]}
    trainer = trainer_for(
        model_dir,
        tmp_path,
        problems(6),
        ScriptedEngine(solver(lambda n: outcomes[n].pop(0))),
        per_device_train_batch_size=3,
        max_steps=1,
    )

    class ByIndex(TrainerCallback):
        def on_train_begin(self, *args, **kwargs):
            trainer.adastar.queue.__init__(range(6))

    trainer.add_callback(ByIndex)
    trainer.train()
    (logged,) = iterations(trainer)
    assert (logged["problems_tried"], logged["alpha"], logged["examples_kept"]) == (4, 0.75, 3)
    assert trainer.adastar.queue.order.tolist() == [2, 3, 4, 5, 1, 0]


def test_only_the_solution_carries_loss_and_no_hint_or_example_is_trained_on(model_dir, tmp_path, tokenizer):
    engine = ScriptedEngine(lambda prompt, prefix, rng: solver("right answer is" in prompt)(prompt, prefix, rng))
    shots = [{"question": "Shot?", "solution": "EXAMPLE"}]
    trainer = trainer_for(model_dir, tmp_path, engine=engine, rationalize=True, few_shot_examples=shots)
    batches = trained_batches(trainer)
    assert all("EXAMPLE" in prompt for prompt in engine.prompts()) and any(
        "right answer is" in prompt for prompt in engine.prompts()
    )
    kept = {row["completion"][0]["content"] + "<|im_end|>": row["prompt"][0]["content"] for row in trainer.examples}
    assert len(batches) == 5
    for batch in batches:
        for ids, labels, mask in zip(batch["input_ids"], batch["labels"], batch["attention_mask"], strict=True):
            question = kept[tokenizer.decode(labels[labels != -100])]
            assert question.partition("\n\n")[2] == INSTRUCTION
            assert (
                tokenizer.decode(ids[(labels == -100) & (mask == 1)])
                == f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
            )


def test_iterations_grow_take_what_they_need_and_are_logged(model_dir, tmp_path):
    trainer = trainer_for(
        model_dir,
        tmp_path,
        problems(2000),
        ScriptedEngine(solver(0.3), batch_size=64),
        initial_steps=1,
        step_growth=2,
        max_steps=4,
        per_device_train_batch_size=24,
        gradient_accumulation_steps=2,
    )
    trainer.train()
    logged = iterations(trainer)
    assert [(each["step"], each["examples_kept"]) for each in logged] == [(1, 48), (3, 96), (4, 48)]
    assert sum(each["surplus_tokens"] for each in logged) < 0.1 * sum(each["generated_tokens"] for each in logged)
    assert (
        logged[-1]["total_flops"]
        > 6 * trainer.model.num_parameters() * sum(each["trained_tokens"] for each in logged)
        > 0
    )
    assert 0 < logged[-1]["share_ever_trained"] <= 192 / 2000
    assert len(load_dataset(str(tmp_path / "_adastar" / "examples"))["train"]) == 192


@pytest.mark.parametrize(
    ("options", "tried", "kept"),
    [({"sampler": "star"}, 30, 30), ({"sampler": "random"}, 4, 4), ({"retry_only_failures": False}, 2, 4)],
)
def test_the_controls_and_always_k(options, tried, kept, model_dir, tmp_path):
    trainer = trainer_for(model_dir, tmp_path, engine=ScriptedEngine(solver(1)), **options)
    trainer.train()
    assert (iterations(trainer)[0]["problems_tried"], iterations(trainer)[0]["examples_kept"]) == (tried, kept)
    assert trainer.adastar.queue.last.any() == ("sampler" not in options)


def test_the_curriculum_can_be_replaced(model_dir, tmp_path):
    trainer = trainer_for(
        model_dir, tmp_path, engine=ScriptedEngine(solver(1)), trainer={"curriculum": lambda tried, solved: 1}
    )
    trainer.train()
    assert (trainer.adastar.queue.last > 0).sum() == 2


def test_samples_come_from_the_weights_of_that_very_step(model_dir, tmp_path, tokenizer):
    class Mark(TrainerCallback):
        """After step n the model says the n-th letter, and then ends its turn."""

        def mark(self, args, state, control, model, **kwargs):
            letter = tokenizer.convert_tokens_to_ids("abcd"[state.global_step])
            with torch.no_grad():
                model.lm_head.weight.zero_()
                model.lm_head.weight[letter, 0] = model.lm_head.weight[2, 1] = 9
                model.model.embed_tokens.weight[:, :2] = torch.tensor([99.0, 0])
                model.model.embed_tokens.weight[letter, :2] = torch.tensor([0, 99.0])

        on_train_begin = on_step_end = mark

    arguments = {"reward_func": lambda **_: [1.0], "callbacks": [Mark]}
    options = {"initial_steps": 1, "step_growth": 1, "max_steps": 3, "dataloader_num_workers": 1}
    trainer = trainer_for(model_dir, tmp_path, problems(1), trainer=arguments, **options)
    trainer.train()
    assert [row["completion"][0]["content"] for row in trainer.examples] == ["a", "b", "c"]


@pytest.mark.parametrize("peft_config", [None, LoraConfig(lora_dropout=0.1)], ids=["full", "lora"])
def test_a_run_resumed_in_mid_iteration_ends_with_the_same_weights(peft_config, model_dir, tmp_path):
    options = {"max_steps": 9, "gradient_accumulation_steps": 2, "trainer": {"peft_config": peft_config}}
    whole = trainer_for(model_dir, tmp_path, save_strategy="steps", save_steps=3, **options)
    before = {name: weight.clone() for name, weight in whole.model.named_parameters()}
    whole.train()
    examples = whole.examples.to_list()
    assert all(
        torch.equal(weight, before[name]) != weight.requires_grad for name, weight in whole.model.named_parameters()
    )

    resumed = trainer_for(model_dir, tmp_path, **options)
    resumed.train(str(tmp_path / "checkpoint-3"))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert resumed.examples.to_list() == examples
    with pytest.raises(InputError, match="other problems"):
        trainer_for(model_dir, tmp_path, problems(30, start=1), **options).train(True)


@pytest.mark.parametrize("shape", ["messages", "completion"])
def test_an_sft_dataset_and_config_train_for_as_many_steps_as_under_sft(shape, model_dir, tmp_path):
    turns = [
        (
            [{"role": "user", "content": row["question"]}],
            [{"role": "assistant", "content": f"Double it.\n#### {row['answer']}"}],
        )
        for row in problems(11)
    ]
    dataset = Dataset.from_list(
        [{"messages": a + b} if shape == "messages" else {"prompt": a, "completion": b} for a, b in turns]
    )
    config = SFTConfig(
        tmp_path, **QUIET, per_device_train_batch_size=2, gradient_accumulation_steps=4, num_train_epochs=1.5
    )
    trainer, engine = AdaSTaRTrainer(model_dir, config, train_dataset=dataset), ScriptedEngine()
    trainer._live.current = contextmanager(lambda: (yield engine))
    assert trainer.train().global_step == SFTTrainer(model_dir, config, train_dataset=dataset).train().global_step == 3
    assert "Double it" not in str(engine.prompts()) + str(trainer.examples.to_list())


def test_accuracy_is_measured_each_iteration_and_picks_the_best_model(model_dir, tmp_path):
    def rate(n):
        return 1 if n < 100 or (trainer.state.global_step == 2 and n % 2) else 0

    held_out = {"near": Dataset.from_list(problems(4, start=100)), "seen": Dataset.from_list(problems(2))}
    options = {
        "eval_strategy": "steps",
        "save_strategy": "steps",
        "eval_steps": 50,
        "save_steps": 50,
        "load_best_model_at_end": True,
    }
    trainer = trainer_for(
        model_dir,
        tmp_path,
        engine=ScriptedEngine(solver(rate)),
        trainer={"eval_dataset": held_out},
        metric_for_best_model="near_accuracy",
        **options,
    )
    trainer.train()
    assert [
        (entry["step"], entry["eval_near_accuracy"])
        for entry in trainer.state.log_history
        if "eval_near_loss" in entry
    ] == [(2, 0.5), (5, 0)]
    assert trainer.state.best_model_checkpoint.endswith("checkpoint-2")
    assert trainer.evaluate(Dataset.from_list(problems(2)))["eval_accuracy"] == 1


def test_iterations_that_solve_nothing_are_repeated_and_then_end_the_run(model_dir, tmp_path):
    def rate(n):
        return trainer.adastar.rounds == 2

    trainer = trainer_for(model_dir, tmp_path, problems(5), ScriptedEngine(solver(rate)), save_strategy="steps")
    with pytest.raises(RunError, match="step 2: 3 iterations in a row kept no example.*10 tries at 5 problems"):
        trainer.train()
    assert (
        trainer.adastar.rounds == 5
        and json.loads((tmp_path / "checkpoint-2" / "trainer_state.json").read_text())["global_step"] == 2
    )


def test_examples_that_max_length_would_cut_are_dropped(model_dir, tmp_path):
    trainer = trainer_for(model_dir, tmp_path, problems(3), ScriptedEngine(lambda *_: r"\boxed{0}"), max_length=45)
    with pytest.raises(RunError, match="1 were right but longer than `max_length`"):
        trainer.train()


def test_a_dataset_without_answers_is_refused_before_the_model_loads(tmp_path):
    with pytest.raises(InputError, match="none of the columns answer, .*Its columns are: 'prompt', 'note'"):
        AdaSTaRTrainer("nobody/nothing", AdaSTaRConfig(tmp_path, **QUIET), train_dataset=[{"prompt": "?", "note": 1}])


@pytest.mark.parametrize(
    "option",
    [{"auto_find_batch_size": True}, {"train_sampling_strategy": "group_by_length"}, {"vllm_tensor_parallel_size": 2}],
)
def test_an_option_that_cannot_apply_is_refused_by_name(option, model_dir, tmp_path):
    with pytest.raises(InputError, match=next(iter(option))):
        trainer_for(model_dir, tmp_path, **option)


def test_problems_that_cannot_be_sampled_are_named_as_the_cause(model_dir, tmp_path):
    with pytest.raises(RunError, match="no problem could be sampled.*fills the model's context"):
        trainer_for(model_dir, tmp_path, [{"question": "Why? " * 400, "answer": 1}], ScriptedEngine()).train()


def test_the_best_model_of_several_eval_sets_has_the_best_mean_accuracy(model_dir, tmp_path):
    held_out = {"hard": problems(2, start=100), "easy": problems(2)}
    options = {"eval_strategy": "steps", "save_strategy": "steps", "load_best_model_at_end": True, "max_steps": 2}
    engine = ScriptedEngine(solver(lambda n: n < 100))
    trainer = trainer_for(
        model_dir, tmp_path / "run [v2]", engine=engine, trainer={"eval_dataset": held_out}, **options
    )
    trainer.train()
    assert trainer.state.best_metric == 0.5 and len(trainer.examples) == 4


def test_too_few_problems_for_drop_last_are_named_as_the_cause(model_dir, tmp_path):
    with pytest.raises(InputError, match="With `dataloader_drop_last`, 1 problems make no batch of 2"):
        trainer_for(model_dir, tmp_path, problems(1), ScriptedEngine(), dataloader_drop_last=True).train()
