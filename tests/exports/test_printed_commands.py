"""Every command that a run prints or puts on its card runs, and keeps the run's rewards, lengths and test sets."""

import json
import re
import shlex
from functools import partial
from pathlib import Path

import pytest
import torch

from tests import tiny
from tests.fakes import builder, problems
from trl_search import DifficultyConfig, JudgeReward, SearchConfig, SearchRun, answer_reward
from trl_search.cli import main
from trl_search.exports.commands import reward_options

QUICK = ["--max_steps", 1, "--report_to", "none", "--use_cpu", "--bf16", "false", "--per_device_train_batch_size", 2]
OWN = {"max_completion_length": 150, "instruction": "- Be brief; use $x.", "reward_threshold": 0.5}
undecided = False


def half_marks(completions, **columns):
    return [None if undecided else score / 2 for score in tiny.coin_reward(completions)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Problems in columns of their own, one test set with the same columns, and two with the usual ones."""
    monkeypatch.chdir(tmp_path)
    renamed = [{"riddle": row["question"], "gold": row["answer"]} for row in problems(5)]
    other = [{"question": "Name the number of legs that a spider has.", "answer": "8"}]
    for name, rows in {"train": renamed, "same": renamed[4:], "usual": other, "more": other}.items():
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))


COLUMNS = {"problem_column": "riddle", "answer_column": "gold"}


def commands(text):
    return [shlex.split(line) for line in re.findall(r"^ *(trl-search .*)", text, re.MULTILINE)]


def card(run):
    return (run.path / "README.md").read_text()


def follow(command):
    extra = {"sft": QUICK, "dpo": QUICK, "grpo": [*QUICK, "--num_generations", 2]}.get(command[1], [])
    main(list(map(str, command[1:] + extra)))


def same_grading(first, second):
    one, other = (SearchRun(folder).record.read_settings() for folder in (first, second))
    same_options = (one.options[name] == other.options[name] for name in ("max_completion_length", "instruction"))
    return one.rewards == other.rewards and all(same_options)


@pytest.mark.parametrize("where", ["summary", "card"])
def test_a_builds_commands_train_and_then_test_on_what_it_excluded(where, model_dir):
    excluded = [Path(name).resolve() for name in ("usual.jsonl", "same.jsonl", "more.jsonl")]
    config = SearchConfig("data", max_rollouts=5, exclude=excluded, **OWN, **COLUMNS)
    run = builder(model_dir, reward_func=half_marks).build("train.jsonl", config)
    found = commands(str(run) if where == "summary" else card(run))
    assert [command[1] for command in found] == ["sft", "dpo", "eval", "eval"] and run.stats["excluded"] == 1
    if where == "card":  # It has only the last part of each path, and is read in the run's folder.
        assert str(Path.cwd()) not in card(run) and model_dir not in card(run)
        Path(Path(model_dir).name).symlink_to(model_dir)
        found = [["data" if word == "." else word for word in command] for command in found]
    for command in found:
        follow(command)
    assert torch.load("sft-model/training_args.bin", weights_only=False).max_length is None
    for scores in ("dpo-model-scores-1/usual", "dpo-model-scores-1/more", "dpo-model-scores-2"):
        assert same_grading("data", scores) and SearchRun(scores).stats["problems"] == 1


def test_a_filters_command_trains_with_its_reward_and_length(model_dir):
    config = DifficultyConfig("hard", method="pass_rate", num_samples=2, max_pass_rate=1, **OWN, **COLUMNS)
    run = builder(model_dir, reward_func=half_marks).filter("train.jsonl", config)
    (command,), (carded,) = commands(str(run)), commands(card(run))
    assert command[:2] == ["trl-search", "grpo"] and carded[6:] == command[6 : len(carded)]
    follow([*command, "--save_steps", 1, "--logging_steps", 1])
    assert torch.load("grpo-model/training_args.bin", weights_only=False).max_completion_length == 150
    assert "rewards/half_marks/mean" in Path("grpo-model/checkpoint-1/trainer_state.json").read_text()
    assert "--reward_funcs" not in str(run.regrade(answer_reward))  # That one is the command's default.


def test_a_cards_recipe_makes_a_run_with_the_same_reward_lengths_and_exclusions(model_dir):
    config = SearchConfig("data", max_rollouts=1, exclude=["same.jsonl"], **OWN, **COLUMNS)
    run = builder(model_dir, reward_func=half_marks).build("train.jsonl", config)
    Path("recipe.yaml").write_text(re.search("```yaml\n(.*?)```", card(run), re.DOTALL)[1])
    Path(Path(model_dir).name).symlink_to(model_dir)
    follow(shlex.split(re.search("run `(trl-search .*?)`", card(run))[1]))
    assert same_grading("data", "run") and SearchRun("run").stats["excluded"] == 1


def test_the_command_to_grade_again_keeps_the_reward(model_dir, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "undecided", True)
        run = builder(model_dir, reward_func=half_marks).build(problems(2), SearchConfig("data", **OWN))
    (command,) = commands(str(run))
    follow(command)
    assert run.stats["ungraded"] == 0 < run.stats["correct"] and set(run.rollouts[0]["scores"]) == {"half_marks"}


def test_a_reward_that_cannot_be_imported_is_never_swapped_for_another(model_dir):
    search = builder(model_dir, reward_func=partial(tiny.coin_reward, unused=1))
    run = search.build(problems(2), SearchConfig("data", max_rollouts=3, exclude=["usual.jsonl"]))
    for text in (str(run), card(run)):
        assert "--reward_func YOUR_MODULE.coin_reward" in text and "`YOUR_MODULE` stands for" in text


def test_a_judge_is_named_with_its_votes_and_keeps_its_threshold(model_dir):
    settings = builder(model_dir).build(problems(1), SearchConfig("data", max_rollouts=1)).record.read_settings()
    settings.rewards.insert(0, {"path": f"trl_search:{JudgeReward(model_dir, votes=5).__name__}"})
    settings.options["reward_threshold"] = [0.9, 0.1]
    assert reward_options(settings) == {
        "reward_func": ["trl_search.answer_reward"],
        "judge_model": Path(model_dir).name,
        "judge_votes": 5,
        "reward_threshold": [0.1, 0.9],
    }
