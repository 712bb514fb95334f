import datetime
import random
import re

import pandas as pd
import pytest
import yaml
from datasets import Dataset, load_dataset
from trl import SFTConfig, SFTTrainer

from tests import tiny
from tests.fakes import WORDS, ScriptedEngine, builder, problems, solver
from tests.stand_in import serve
from trl_search import (
    AdaSTaRConfig,
    AdaSTaRTrainer,
    BranchDPOConfig,
    BranchDPOTrainer,
    DifficultyConfig,
    EvalConfig,
    SearchConfig,
    SearchDatasetBuilder,
)
from trl_search.errors import BadProblem

ODD_VALUES = {
    "nanoseconds": pd.Timestamp("2020-01-02 03:04:05.000000006"),
    "duration": datetime.timedelta(days=1, microseconds=2),
    "short_duration": pd.Timedelta(7, "ns"),
    "mongo": {"$date": "2020-01-02T03:04:05Z"},
    "file": {"bytes": 12, "path": "a.txt"},
}


@pytest.mark.parametrize(
    "source",
    [list, pd.DataFrame, lambda rows: Dataset.from_pandas(pd.DataFrame(rows))],
    ids=["list", "frame", "dataset"],
)
def test_odd_values_in_other_columns_are_carried_through(source, model_dir, tmp_path):
    run = builder(model_dir).filter(source([problems(1)[0] | ODD_VALUES]), DifficultyConfig(tmp_path))
    assert run.export().scored.select_columns(list(ODD_VALUES))[0] == ODD_VALUES


def test_half_an_emoji_is_written_as_json_writes_it(model_dir, tmp_path):
    rows = [problems(1)[0] | {"note": "cut \ud83d", "tags": ["\ud83d"]}]
    for _ in range(2):
        assert builder(model_dir).filter(rows, DifficultyConfig(tmp_path)).scored[0]["note"] == r"cut \ud83d"


def test_calls_of_tools_in_a_prompt_reach_the_rows(model_dir, tmp_path):
    call = {"type": "function", "function": {"name": "abacus", "arguments": {"beads": 3}}}
    turns = [
        {"role": "user", "content": "Count."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "3", "name": "abacus"},
        {"role": "user", "content": "What is 0 + 0?"},
    ]
    engine = ScriptedEngine(solver(1), tiny.tokenizer_for("qwen2_5", "<|im_end|>"))
    search = builder(model_dir, engine)
    search.source.context_length = None
    run = search.build(
        [{"prompt": turns, "answer": 0}], SearchConfig(tmp_path / "data", max_rollouts=1, instruction="")
    )
    assert run.sft[0]["prompt"] == load_dataset(str(run.path))["train"][0]["prompt"] == turns
    trainer = SFTTrainer(
        model_dir, SFTConfig(tmp_path / "sft", **tiny.QUIET), train_dataset=run.sft, processing_class=engine.tokenizer
    )
    assert engine.tokenizer.decode(trainer.train_dataset[0]["input_ids"]).startswith(engine.prompts()[0])


def test_a_folder_may_have_brackets_in_its_name(model_dir, tmp_path):
    run = builder(model_dir).build(problems(1), SearchConfig(tmp_path / "run [v2]*")).export()
    assert len(run.sft) == 5 and "which `load_dataset` takes for a pattern" in str(run)


def test_an_evaluation_counts_what_was_scored_and_says_what_was_not(model_dir, tmp_path):
    asked = set()

    def script(prompt, prefix, rng):
        if prompt in asked and "What is 0 " not in prompt:
            raise BadProblem("the server refused it")
        asked.add(prompt)
        return solver(1)(prompt, prefix, rng)

    run = builder(model_dir, ScriptedEngine(script)).evaluate(problems(10), EvalConfig(tmp_path, num_samples=2))
    assert run.stats["scored"] == 1 and "| Problems scored | 1 |" in (tmp_path / "README.md").read_text()
    assert re.search(r"accuracy: 100.0% .*, 1 problems\)", str(run)) and "Not scored: 9 problems" in str(run)


def test_no_path_of_a_served_model_or_a_servers_error_is_published(tmp_path):
    def api(request):
        if b"What is 1 " in request.body:
            return 400, {"error": "cannot open /srv/private/cache"}
        choice = {"message": {"content": "0"}, "finish_reason": "stop"}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}

    with serve(api) as url:
        search = SearchDatasetBuilder("/srv/private/model-7b", {"chat_api_base_url": url})
        run = search.filter(problems(2), DifficultyConfig(tmp_path, method="pass_rate", num_samples=2))
    card = (tmp_path / "README.md").read_text()
    assert "model-7b" in card and "private" not in card + str(run.scored.to_list())
    assert list(run.scored["skipped"]) == [None, "the server answered 400"] and "private" in run.skipped()[0]["reason"]


def test_the_cards_recipe_keeps_test_sets_out_too(model_dir, tmp_path):
    Dataset.from_list(problems(1)).to_json(held_out := tmp_path / "test.jsonl")
    run = builder(model_dir).build(problems(2), SearchConfig(tmp_path / "run", exclude=[held_out, problems(1)]))
    recipe = yaml.safe_load(re.search("```yaml\n(.*?)```", (run.path / "README.md").read_text(), re.DOTALL)[1])
    assert recipe["exclude"] == ["test.jsonl", "UNNAMED_DATASET"]


def stories(count, word=""):
    """Unrelated problems. With a `word`, their near-copies."""
    texts = (" ".join(random.Random(n).choices(WORDS, k=14)) for n in range(count))
    return [{"question": f"We {word} {text}. What is {n} + {n}?", "answer": 2 * n} for n, text in enumerate(texts)]


def test_a_split_keeps_near_copies_together_and_no_problem_changes_sides_as_the_run_grows(model_dir, tmp_path):
    def sides(run):
        return {row["prompt"][0]["content"]: side for side in ("train", "test") for row in run.load("rollouts", side)}

    config = SearchConfig(tmp_path, max_rollouts=1)
    before = sides(builder(model_dir).build(stories(20), config).export(test_size=0.3))
    after = sides(builder(model_dir).build(stories(30, "now") + stories(30), config))
    assert set(before.values()) == {"train", "test"} and before.items() <= after.items() and len(after) == 60
    assert all(after[text.replace("We now ", "We  ")] == side for text, side in after.items())


def test_an_evaluation_says_if_the_model_was_trained_on_its_problems(model_dir, tmp_path):
    options = tiny.QUIET | {"max_steps": 1, "per_device_train_batch_size": 2}
    config = AdaSTaRConfig(tmp_path / "first", max_completion_length=40, **options)
    first = AdaSTaRTrainer(model_dir, config, train_dataset=stories(4), reward_func=tiny.coin_reward)
    first.train()
    first.save_model(tmp_path / "elsewhere")
    pairs = builder(model_dir).build(stories(6)[4:], SearchConfig(tmp_path / "data")).dpo
    config = BranchDPOConfig(tmp_path / "second", **options | {"save_strategy": "steps"})
    BranchDPOTrainer(str(tmp_path / "elsewhere"), args=config, train_dataset=pairs).train()

    models = {model_dir: None, tmp_path / "elsewhere": 4, tmp_path / "second" / "checkpoint-1": 6}
    for number, (model, count) in enumerate(models.items()):
        run = builder(model).evaluate(stories(9, "now"), EvalConfig(tmp_path / f"scores-{number}"))
        assert run.stats["trained_on"] == count
        assert (f"The model was trained on {count} of these problems" in str(run)) == bool(count)
