import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from datasets import Dataset

import trl_search
from tests.fakes import builder, problems
from trl_search import DifficultyConfig, SearchConfig, SearchRun
from trl_search.cli import COMMANDS, main
from trl_search.cli.arguments import parse
from trl_search.cli.train import parser_of

RECIPES = sorted(path for path in Path("recipes").glob("*/*/*.yaml"))
COIN = ["--reward_func", "tests.tiny.coin_reward"]


def build(model, dataset, output_dir, *flags):
    run("build", "--model_name_or_path", model, "--dataset_name", dataset, "--output_dir", output_dir, *flags)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, problems(4))))
    return tmp_path / "problems.jsonl"


def run(*words):
    """A command of `trl-search` or, if it starts with that word, of `trl`."""
    words = list(map(str, words))
    if words[0] != "trl":
        return main(words)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", words)
        # In this process: `trl` itself would hand the same arguments to the script through accelerate.
        script = __import__(f"trl.scripts.{words[1]}", fromlist=["main"])
        return script.main(*script.make_parser().parse_args_and_config(words[2:]))


@pytest.mark.parametrize(
    "command", [[], ["improve"], ["build"], ["filter"], ["eval"], ["compare"], ["export"], ["push"]]
)
def test_help_imports_nothing_heavy(command):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "trl_search", *command, "--help"], capture_output=True, text=True
    )
    assert result.returncode == 0 and "usage: trl-search" in result.stdout
    assert not re.search(r"\| +(torch|transformers|datasets)$", result.stderr, re.MULTILINE)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_refuses_a_mistyped_option(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: trl-search {command}" in capsys.readouterr().out
    needed = (
        ["run"]
        if COMMANDS[command][0] in ("runs", "compare")
        else ["--output_dir", "x"] + ["--use_cpu"] * (COMMANDS[command][0] == "train")
    )
    with pytest.raises(SystemExit, match="Unknown option --max_problem\\."):
        main([command, *needed, "--max_problem", "3"])


def test_the_public_names():
    assert all(getattr(trl_search, name) for name in trl_search.__all__)
    assert set(trl_search.__all__) == {
        *("SearchDatasetBuilder", "SearchRun", "SearchConfig", "DifficultyConfig", "EvalConfig", "EngineConfig"),
        *("AdaSTaRTrainer", "AdaSTaRConfig", "BranchDPOTrainer", "BranchDPOConfig"),
        *("check_answer", "answer_reward", "JudgeReward", "compare", "SearchGRPOTrainer", "SearchGRPOConfig"),
        *("improve", "ImproveConfig"),
    }


def test_a_build_from_a_recipe_prints_commands_that_train(model_dir, file, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("recipe.yaml").write_text(
        yaml.safe_dump({"model_name_or_path": model_dir, "max_rollouts": 99, "output_dir": "my data; $x"})
    )
    run(
        "build",
        "--config",
        "recipe.yaml",
        "--dataset_name",
        file,
        "--max_rollouts",
        7,
        "--max_completion_length",
        60,
        *COIN,
    )
    assert SearchRun("my data; $x").stats["rollouts"] == 28
    sft, dpo = map(shlex.split, capsys.readouterr().out.partition("To train on it:\n")[2].splitlines())
    for command in (sft[1:], dpo[1:]):
        run(*command, "--max_steps", 1, "--report_to", "none")
    assert Path("dpo-model/model.safetensors").exists()

    before = SearchRun("my data; $x").stats
    run("export", "my data; $x", "--max_solutions", 1)
    assert len(SearchRun("my data; $x").sft) == before["solved"] < before["rows"]["sft"]
    run("export", "my data; $x", "--regrade", "--reward_func", "trl_search.answer_reward")
    assert SearchRun("my data; $x").stats["correct"] < 4


def test_a_cards_settings_make_the_same_run_again(model_dir, file, tmp_path):
    first = builder(model_dir).build(
        file, SearchConfig(tmp_path / "first", temperature=0.3, max_rollouts=1, stop_strings=["x"])
    )
    (tmp_path / "recipe.yaml").write_text(
        re.search("```yaml\n(.*?)```", (first.path / "README.md").read_text(), re.DOTALL)[1]
    )
    run(
        "build",
        "--config",
        tmp_path / "recipe.yaml",
        "--model_name_or_path",
        model_dir,
        "--dataset_name",
        file,
        "--output_dir",
        tmp_path / "again",
    )
    old, new = (SearchRun(tmp_path / name).record.read_settings().options for name in ("first", "again"))
    assert old | {"output_dir": None} == new | {"output_dir": None}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dataset_name", "lost.jsonl"], "There is no file or folder lost.jsonl"),
        (["--dataset_name", "lost/"], "There is no file or folder lost/"),
        (["--model_name_or_path", "nobody/nothing"], "Cannot load the model 'nobody/nothing'"),
        (["--answer_column", "gold"], "`answer_column` names 'gold'"),
        (["--top_p", "2"], "`top_p` must be"),
        (["--config", "lost.yaml"], "Cannot read the recipe"),
        (["--reward_func", "no.such"], "Cannot import 'no.such'"),
        (["--chat_template_kwargs", "{oops"], "must be a JSON object"),
        (["--vllm_server_base_url", "http://127.0.0.1:1"], "did not answer"),
    ],
)
def test_bad_input_is_one_message(flags, message, model_dir, file, tmp_path):
    with pytest.raises(SystemExit, match=message):
        build(model_dir, file, tmp_path / "run", *flags)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("command", "recipe", "message"),
    [
        ("build", "temperature:", "`temperature` has no value"),
        ("filter", "max_batch_size:\nvllm_mode:", "`vllm_mode` has no value"),
        ("dpo", "learning_rate:", "`learning_rate` has no value"),
        ("build", "", "must have a line `option: value`"),
    ],
)
def test_a_blank_in_a_recipe_is_one_message(command, recipe, message, tmp_path):
    (tmp_path / "recipe.yaml").write_text(recipe)
    with pytest.raises(SystemExit, match=message):
        run(command, "--config", tmp_path / "recipe.yaml", "--output_dir", tmp_path)


def test_a_recipe_may_leave_blank_what_can_be_none(tmp_path):
    (tmp_path / "recipe.yaml").write_text(f"max_length:\noutput_dir: {tmp_path}")
    assert parse(parser_of("sft"), ["--config", str(tmp_path / "recipe.yaml")])[1].max_length is None


def test_a_missing_extra_comes_with_its_install_command(model_dir, file, tmp_path, monkeypatch):
    monkeypatch.setattr("trl_search.engines.vllm.find_spec", lambda name: None)
    with pytest.raises(SystemExit, match=r"pip install 'trl\[vllm\]'"):
        build(model_dir, file, tmp_path / "run", "--use_vllm")


@pytest.fixture(scope="module")
def data(model_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    builder(model_dir).build(problems(4), SearchConfig(folder / "built"))
    builder(model_dir, reward_func=lambda **_: [0.0]).filter(problems(4), DifficultyConfig(folder / "hard"))
    for split in ("train", "test"):
        Dataset.from_list(problems(4)).to_parquet(folder / "problems" / f"{split}.parquet")
    return folder


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: "/".join(path.parts[1:]))
def test_every_recipe_runs_with_a_tiny_model(recipe, model_dir, data, tmp_path):
    stage = recipe.stem.partition("_")[0]
    flags = {"model_name_or_path": model_dir, "output_dir": tmp_path}
    if stage in ("build", "filter", "adastar"):
        flags |= {
            "dataset_name": data / "problems",
            "dataset_config": "default",
            "reward_func": COIN[1],
            "max_completion_length": 40,
            "use_vllm": False,
        }
    if stage not in ("build", "filter"):
        flags |= {
            "max_steps": 1,
            "use_cpu": True,
            "report_to": "none",
            "per_device_train_batch_size": 2,
            "gradient_accumulation_steps": 1,
        }
        flags.setdefault("dataset_name", data / ("hard" if stage == "grpo" else "built"))
    if stage == "grpo":
        flags |= {"num_generations": 8, "per_device_train_batch_size": 8, "max_completion_length": 8}
        flags |= {"use_vllm": False, "reward_funcs": COIN[1]}
    if stage == "dpo" and "lora" in recipe.stem:  # In place of the adapter that it would start from.
        flags["use_peft"] = True
    run(
        stage,
        "--config",
        recipe,
        *(word for name, value in flags.items() for word in (f"--{name}", value)),
    )
    made = (
        "stats.json"
        if stage in ("build", "filter")
        else "adapter_model.safetensors"
        if "lora" in recipe.stem
        else "model.safetensors"
    )
    assert (tmp_path / made).exists()
