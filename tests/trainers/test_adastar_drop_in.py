"""`AdaSTaRTrainer` in the place of `SFTTrainer`: on ordinary data, and where only some rows are problems."""

import json
from pathlib import Path

import pytest
import torch
import trl
from datasets import Dataset, concatenate_datasets
from peft import LoraConfig, get_peft_model
from trl import SFTConfig, SFTTrainer

from tests import tiny
from tests.fakes import ScriptedEngine, problems, solver
from tests.trainers.test_adastar import iterations, trained_batches, trainer_for
from trl_search import AdaSTaRConfig, AdaSTaRTrainer
from trl_search.cli import main
from trl_search.errors import InputError

OPTIONS = tiny.QUIET | {"max_steps": 2, "per_device_train_batch_size": 3, "optim": "sgd", "learning_rate": 0.05}
MARKED = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{% if message.role == 'assistant' %}{% generation %}"
    "{{ message.content }}<|im_end|>{% endgeneration %}{% else %}{{ message.content }}<|im_end|>{% endif %}\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOOL = json.dumps([{"type": "function", "function": {"name": "look_up", "parameters": {}}}])


def turn(role, content):
    return {"role": role, "content": content}


def chat(n):
    return [turn("user", f"When was town {n} founded?"), turn("assistant", f"The town was founded in {1850 + n}.")]


def solved(n):
    return [turn("user", f"What is {n} + {n}?"), turn("assistant", f"Double it. The answer is {2 * n}.")]


FORMATS = {
    "text": lambda n: {"text": " ".join(each["content"] for each in chat(n))},
    "messages": lambda n: {"messages": chat(n)},
    "completion": lambda n: {"prompt": chat(n)[0]["content"], "completion": " " + chat(n)[1]["content"]},
    "chat completion": lambda n: {"prompt": chat(n)[:1], "completion": chat(n)[1:]},
    "sharegpt": lambda n: {"conversations": [{"from": each["role"], "value": each["content"]} for each in chat(n)]},
    "tools": lambda n: {"messages": chat(n), "tools": TOOL},
    "ids": lambda n: {"input_ids": list(range(10, 20 + n))},
    "own columns": lambda n: {"body": f"Town {n}.", "summary": "It is old."},
    "images": lambda n: {"messages": chat(n), "images": [tiny.picture((20 * n, 0, 0))]},
}


def rows(kind, count=7):
    return Dataset.from_list(list(map(FORMATS[kind], range(count))))


@pytest.fixture(scope="module")
def marked_dir(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("marked"), tiny.model(brief=True), tiny.tokenizer(MARKED))


@pytest.mark.parametrize(
    ("kind", "options", "arguments"),
    [
        *((kind, {}, {}) for kind in FORMATS if kind != "own columns"),
        ("messages", {"model_init_kwargs": {"attn_implementation": "eager"}}, {}),
        ("messages", {"packing": True, "max_length": 128}, {}),
        ("text", {"packing": True, "packing_strategy": "wrapped", "max_length": 32}, {}),
        ("messages", {"padding_free": True, "max_length": None}, {}),
        ("messages", {"assistant_only_loss": True}, {}),
        ("completion", {"completion_only_loss": False}, {}),
        ("completion", {"loss_type": "dft", "neftune_noise_alpha": 5.0}, {}),
        ("messages", {"eos_token": "<s>", "train_sampling_strategy": "group_by_length"}, {}),
        ("messages", {"chat_template_path": str(Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja")}, {}),
        ("messages", {}, {"peft_config": LoraConfig(lora_dropout=0.1)}),
        ("own columns", {"dataset_text_field": "body"}, {}),
        ("own columns", {}, {"formatting_func": lambda row: f"{row['body']} In short: {row['summary']}"}),
        ("stream", {}, {}),
        ("loaded adapter", {}, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_trls_documented_uses_give_the_same_weights(kind, options, arguments, marked_dir, vlm_dir, tmp_path, caplog):
    def train(trainer_type, config_type):
        model = {"images": vlm_dir}.get(kind, marked_dir)
        if kind == "loaded adapter":
            torch.manual_seed(0)
            model = get_peft_model(tiny.AutoModelForCausalLM.from_pretrained(model), LoraConfig())
        dataset = rows(kind if kind in FORMATS else "messages")
        dataset = dataset.to_iterable_dataset() if kind == "stream" else dataset
        config = config_type(tmp_path, **OPTIONS | options)
        trainer = trainer_type(model=model, args=config, train_dataset=dataset, eval_dataset=dataset, **arguments)
        trainer.train()
        return trainer.model.state_dict(), trainer.state.log_history[-1]["num_tokens"], trainer.evaluate()["eval_loss"]

    torch.testing.assert_close(
        train(AdaSTaRTrainer, AdaSTaRConfig), train(SFTTrainer, SFTConfig), atol=1e-5, rtol=1e-4
    )
    assert "No row is a problem" in caplog.text


def mixed(problem_count=4, given_count=8):
    return Dataset.from_list(
        [{"messages": each} for each in [*map(chat, range(given_count)), *map(solved, range(problem_count))]]
    )


def texts(batch, tokenizer, column="input_ids"):
    return [tokenizer.decode(ids[(ids > 0)]) for ids in batch[column]]


@pytest.mark.parametrize("shape", ["dataset", "stream", "list", "mixture"])
def test_other_rows_are_trained_on_as_given_and_keep_their_share_of_every_step(
    shape, model_dir, tmp_path, tokenizer, caplog
):
    dataset = {
        "dataset": mixed,
        "stream": lambda: mixed().to_iterable_dataset(),
        "list": lambda: mixed(0).to_list() + problems(4),
        "mixture": lambda: concatenate_datasets(
            [Dataset.from_list([{"prompt": solved(n)[:1], "completion": solved(n)[1:]} for n in range(4)]), mixed(0)]
        ),
    }[shape]()
    engine = ScriptedEngine(solver(1))
    trainer = trainer_for(model_dir, tmp_path, dataset, engine, per_device_train_batch_size=3, max_steps=4)
    steps = [texts(batch, tokenizer) for batch in trained_batches(trainer)]
    assert "4 problems are self-taught, and 8 other rows" in caplog.text
    assert [sum("founded" in text for text in step) for step in steps] == [2] * 4
    given = {text for step in steps for text in step if "founded" in text}
    assert given == {tokenizer.apply_chat_template(chat(n), tokenize=False) for n in range(8)}
    assert "Double it" not in str(steps) and "founded" not in str(engine.prompts())
    assert [each["examples_kept"] for each in iterations(trainer)] == [2, 2]


def test_problems_that_are_never_solved_do_not_stop_the_other_rows(model_dir, tmp_path, tokenizer, caplog):
    trainer = trainer_for(model_dir, tmp_path, mixed(), ScriptedEngine(solver(0)), max_steps=4)
    seen = [text for batch in trained_batches(trainer) for text in texts(batch, tokenizer)]
    assert len(set(seen)) == 8 == str(seen).count("When was") and "on given rows alone" in caplog.text


def test_an_epoch_of_mixed_data_is_as_long_as_under_sft(model_dir, tmp_path):
    trainer = trainer_for(model_dir, tmp_path, mixed(), ScriptedEngine(), max_steps=-1, num_train_epochs=1)
    assert trainer.train().global_step == 6


@pytest.mark.parametrize(
    "options", [{"packing": True}, {"packing": True, "packing_strategy": "wrapped"}, {"padding_free": True}]
)
@pytest.mark.parametrize("given_count", [0, 20])
def test_packing_and_no_padding_keep_each_example_whole(options, given_count, marked_dir, tmp_path):
    engine = ScriptedEngine(lambda *args: solver(1)(*args)[-34:], tiny.tokenizer(MARKED))
    options = options | {"max_length": 300, "assistant_only_loss": True, "max_completion_length": 40}
    trainer = trainer_for(marked_dir, tmp_path, mixed(20, given_count), engine, **options)
    batches = trained_batches(trainer)
    learnt = "".join(text for batch in batches for text in texts(batch, engine.tokenizer, "labels"))
    examples = learnt.count("\\boxed")
    assert examples == learnt.count("}.<|im_end|>") == trainer.adastar.times_trained.sum() and "What is" not in learnt
    assert ("founded" in learnt) == bool(given_count)
    assert (examples > 10) == ("packing" in options)  # There are ten sequences.
    assert all(("position_ids" in batch) == ("packing_strategy" not in options) for batch in batches)


def test_a_formatting_function_shapes_only_the_other_rows(model_dir, tmp_path, tokenizer):
    dataset = problems(2) + [{"question": "Why?", "answer": "It is hard to say, and there are many views on it."}] * 2
    formatted = {"formatting_func": lambda row: f"Q: {row['question']} A: {row['answer']}"}
    trainer = trainer_for(model_dir, tmp_path, dataset, ScriptedEngine(solver(1)), formatted, max_steps=1)
    example, given = texts(trained_batches(trainer)[0], tokenizer)
    assert example.startswith("<|im_start|>user\nWhat is") and given.startswith("Q: Why? A: It is hard")


@pytest.mark.parametrize("where", ["problems", "given"])
def test_images_on_either_side(where, vlm_dir, tmp_path):
    with_images = {
        "problems": [{"prompt": solved(n)[:1], "answer": "1"} for n in range(4)],
        "given": mixed(0).to_list(),
    }
    dataset = with_images["problems"] + with_images["given"]
    for row in dataset:
        row["images"] = [tiny.picture("red")] if ("answer" in row) == (where == "problems") else []
    options = {"per_device_train_batch_size": 3, "max_steps": 2, "max_length": None}
    trainer = trainer_for(vlm_dir, tmp_path, dataset, trainer={"reward_func": coin_for_problems}, **options)
    assert len(trainer.problems) == 4
    batches = trained_batches(trainer)
    assert [int((batch["input_ids"] == 4).any(1).sum()) for batch in batches] == [1 if where == "problems" else 2] * 2


def test_a_row_is_a_problem_if_the_users_reward_gives_it_a_number(model_dir, tmp_path):
    def passes_tests(completions, tests, **columns):
        return [None if each is None else 1.0 for each in tests]

    dataset = Dataset.from_list([{"messages": chat(n), "tests": None if n % 3 else "assert f()"} for n in range(6)])
    assert len(trainer_for(model_dir, tmp_path, dataset, trainer={"reward_func": passes_tests}).problems) == 2
    with pytest.raises(InputError, match="No row is a problem for `reward_func`"):
        trainer_for(model_dir, tmp_path, dataset.select([1, 2]), trainer={"reward_func": passes_tests})


def test_bare_answers_are_references_only_if_their_column_is_named(model_dir, tmp_path):
    dataset = [{"prompt": row["question"], "completion": row["answer"]} for row in problems(3)]
    config = AdaSTaRConfig(tmp_path, **OPTIONS)
    assert AdaSTaRTrainer(model_dir, config, train_dataset=dataset).problems is None
    config.answer_column = "completion"
    assert len(AdaSTaRTrainer(model_dir, config, train_dataset=dataset).problems) == 3


def test_prompts_with_neither_an_answer_nor_a_completion_are_an_error_beside_other_rows_too(tmp_path):
    with pytest.raises(InputError, match="none of the columns answer"):
        AdaSTaRTrainer(
            "nobody/nothing", AdaSTaRConfig(tmp_path, **OPTIONS), None, [{"messages": chat(0)}, {"prompt": "?"}]
        )


def test_an_excluded_question_is_not_trained_on_as_given_either(model_dir, tmp_path, tokenizer):
    exclude = [[{"question": chat(n)[0]["content"]} for n in range(6)]]
    trainer = trainer_for(model_dir, tmp_path, mixed(), ScriptedEngine(), exclude=exclude)
    seen = str([texts(batch, tokenizer) for batch in trained_batches(trainer)])
    assert [n for n in range(8) if f"town {n}" in seen] == [6, 7]


@pytest.mark.parametrize("stream", [False, True])
def test_mixed_data_resumes_to_the_same_weights(stream, model_dir, tmp_path):
    def reward(completions, answer, **columns):
        return tiny.coin_reward(completions)

    def train(checkpoint=None, **options):
        dataset = mixed(6, 5).to_iterable_dataset() if stream else mixed(6, 5)
        trainer = trainer_for(model_dir, tmp_path, dataset, trainer={"reward_func": reward}, max_steps=8, **options)
        trainer.train(checkpoint)
        assert len(trainer.problems) == 6
        return trainer.model.state_dict()

    whole = train(save_strategy="steps", save_steps=3)
    torch.testing.assert_close(train(str(tmp_path / "checkpoint-3")), whole, rtol=0, atol=0)


def test_mixed_evaluation_has_the_accuracy_of_its_problems_and_sfts_loss(model_dir, tmp_path):
    trainer = trainer_for(model_dir, tmp_path, mixed(), ScriptedEngine(solver(lambda n: n % 2)))
    theirs = SFTTrainer(model_dir, SFTConfig(tmp_path, **OPTIONS), train_dataset=mixed())
    metrics = trainer.evaluate(mixed())
    assert metrics["eval_accuracy"] == 0.5
    assert metrics["eval_loss"] == pytest.approx(theirs.evaluate(mixed())["eval_loss"], rel=1e-4)


def test_with_no_problems_the_best_model_has_the_least_loss(model_dir, tmp_path):
    options = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 1, "save_steps": 1}
    config = AdaSTaRConfig(tmp_path, **OPTIONS | options, load_best_model_at_end=True)
    (trainer := AdaSTaRTrainer(model_dir, config, None, rows("text"), rows("text"))).train()
    assert trainer.state.best_model_checkpoint.endswith("checkpoint-2")


def test_a_right_solution_with_a_flaw_is_tried_again_and_not_trained_on(model_dir, tmp_path):
    replies = iter([r"We have 1 + 1 = 3. So \boxed{2}", r"We have 1 + 1 = 2. So \boxed{2}"])
    trainer = trainer_for(
        model_dir, tmp_path, problems(1, start=1), ScriptedEngine(lambda *_: next(replies)), max_steps=1
    )
    trainer.train()
    assert "1 + 1 = 2" in str(trainer.examples.to_list()) and iterations(trainer)[0]["examples_flawed"] == 1


def test_an_unsolved_problem_starts_inside_its_solution_with_no_loss_on_that_part(model_dir, tmp_path, tokenizer):
    steps = [f"In step {n} we think it over with care.\n\n" for n in range(5)]
    dataset = [row | {"solution": "".join(steps) + r"So \boxed{0}"} for row in problems(1)]
    engine = ScriptedEngine(lambda prompt, prefix, rng: rf"Then \boxed{{{int(not prefix)}}}")
    trainer = trainer_for(model_dir, tmp_path, dataset, engine, start_inside_solutions=True)
    batches = trained_batches(trainer)
    assert {text for batch in batches for text in texts(batch, tokenizer, "labels")} == {r"Then \boxed{0}<|im_end|>"}
    assert [texts(batch, tokenizer)[0].count("In step") for batch in batches] == [3, 3, 2, 2, 2]
    with pytest.raises(InputError, match="needs worked solutions"):
        trainer_for(model_dir, tmp_path, problems(1), engine, start_inside_solutions=True)


def test_the_command_takes_a_mixture_of_datasets(model_dir, tmp_path, capsys):
    mixed(0).to_parquet(tmp_path / "chat" / "train.parquet")
    Dataset.from_list(problems(4)).to_parquet(tmp_path / "sums" / "train.parquet")
    recipe = {
        "datasets": [{"path": str(tmp_path / name)} for name in ("chat", "sums")],
        **OPTIONS,
        "report_to": "none",
    }
    recipe |= {
        "model_name_or_path": model_dir,
        "reward_func": f"{__name__}.coin_for_problems",
        "max_completion_length": 40,
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    main(["adastar", "--config", str(tmp_path / "recipe.yaml"), "--output_dir", str(tmp_path / "out")])
    assert "4 problems are self-taught, and 8 other rows" in capsys.readouterr().err


def coin_for_problems(completions, answer, **columns):
    return [None] if answer == [None] else tiny.coin_reward(completions)
