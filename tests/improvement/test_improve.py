"""Real stages on a tiny model. To save their start-ups, they run in this process."""

import json
import re
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM

from tests import tiny
from tests.exports.hub import Repository
from tests.exports.test_report import ATTACK, dom
from trl_search import ImproveConfig, SearchRun, improve
from trl_search.cli import check, main
from trl_search.errors import InputError, RunError
from trl_search.improvement.launch import Launcher
from trl_search.messages import last_text
from trl_search.problems.config import INSTRUCTION

SMALL = {"max_completion_length": 16, "max_total_tokens": 1000}
LEARNS = {"use_peft": True, "sft": {"learning_rate": 0.02}}


def problems(count, start=0):
    return [{"question": f"What is {n}?", "answer": "7"} for n in range(start, start + count)]


def never(completions, **columns):
    return [0.0] * len(completions)


def seven_or_bare(prompts, completions, **columns):
    """Only the instruction keeps the start from being right, and training would win that back."""
    pairs = zip(map(last_text, prompts), map(last_text, completions), strict=True)
    return [float(INSTRUCTION not in prompt or "7" in completion) for prompt, completion in pairs]


def questions(count, start=0):
    return [row | {"question": f"{row['question']} {ATTACK}"} for row in problems(count, start)]


@pytest.fixture(scope="module", autouse=True)
def launched():
    """The stems of the recipes that were run."""
    stems = []

    def run(self, words, options, log):
        stems.append(Path(words[2]).stem)
        try:
            with log.open("a") as output, redirect_stdout(output):
                main(words)
        except SystemExit:
            return False
        return True

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Launcher, "run", run)
        patch.setattr(Launcher, "check", lambda self, sections: check.check(sections))
        yield stems


@pytest.fixture(scope="module")
def learnt(model_dir, tmp_path_factory):
    return improve(model_dir, questions(80), ImproveConfig(tmp_path_factory.mktemp("learnt"), **SMALL, **LEARNS))


@pytest.fixture
def copied(learnt, tmp_path, launched):
    launched.clear()
    return shutil.copytree(learnt.path, tmp_path / "moved")


def prompts(run):
    return {last_text(row["prompt"]) for row in SearchRun(run).rollouts}


def test_it_ends_with_a_better_model_that_loads_and_its_evidence(learnt, model_dir):
    assert [each.name for each in learnt.candidates] == ["start", "sft-1", "dpo-1"]
    assert learnt.is_better and "The model is better than the start" in str(learnt)
    assert learnt.generated_tokens <= SMALL["max_total_tokens"]
    model, start = map(AutoModelForCausalLM.from_pretrained, (learnt.model_dir, model_dir))
    assert model.state_dict().keys() == start.state_dict().keys()
    assert not torch.equal(*(each.model.layers[0].mlp.up_proj.weight for each in (model, start)))
    accuracy = SearchRun(learnt.path / "test/model").stats["scores"]["accuracy"]["mean"]
    card = (learnt.model_dir / "README.md").read_text()
    assert f"| {accuracy:.1%} |" in card and str(learnt.path.parent) not in card
    assert json.loads((learnt.path / "result.json").read_text())["test"]["overall"][1]["accuracy"]["mean"] == accuracy


def test_an_instruction_that_does_no_harm_is_kept_and_the_card_gives_it(learnt):
    assert learnt.prompt_trial.bare == learnt.prompt_trial.instructed and learnt.instruction == INSTRUCTION
    for stage in ("build-1", "validation/sft-1", "test/start", "test/model"):
        assert all(prompt.count(INSTRUCTION) == 1 for prompt in prompts(learnt.path / stage))
    assert INSTRUCTION in (learnt.model_dir / "README.md").read_text()


def test_winning_back_what_the_instruction_costs_is_not_called_better(model_dir, tmp_path, launched):
    config = ImproveConfig(tmp_path, **SMALL, **LEARNS, stages=["build", "sft"], reward_func=seven_or_bare)
    result = improve(model_dir, problems(80), config)
    assert result.as_dict()["prompt_trial"] == {"instructed": 0.0, "bare": 1.0}
    assert not result.is_better and result.kept.accuracy == 1.0 and "are asked without it" in str(result)
    for stage in ("build-1", "validation/sft-1", "test/start"):
        assert all(prompt.endswith("?") for prompt in prompts(tmp_path / stage))
    instructed, bare = (prompts(tmp_path / "validation" / name) for name in ("start", "start-bare"))
    assert instructed == {f"{prompt}\n\n{INSTRUCTION}" for prompt in bare}
    assert "with no instruction added" in (result.model_dir / "README.md").read_text()
    launched.clear()
    assert improve(model_dir, problems(80), config).as_dict() == result.as_dict() and not launched


@pytest.mark.parametrize(
    ("options", "ending", "added"),
    [
        ({"instruction": "Be brief."}, "", "\n\nBe brief."),
        ({"instruction": ""}, "", ""),
        ({"build": {"require_format": True}}, "", f"\n\n{INSTRUCTION}"),
        ({}, r" Use \boxed{}.", ""),
    ],
)
def test_no_other_prompt_is_tried_where_the_user_has_settled_it(options, ending, added, model_dir, tmp_path, launched):
    launched.clear()
    rows = [row | {"question": row["question"] + ending} for row in problems(12)]
    config = ImproveConfig(tmp_path, max_completion_length=16, max_total_tokens=16, reward_func=never, **options)
    result = improve(model_dir, rows, config)
    assert launched[:2] == ["validation-start", "build-1"] and result.instruction == added.strip()
    assert prompts(tmp_path / "test/start") <= {row["question"] + added for row in rows}
    assert len(list((tmp_path / "problems").iterdir())) == 1


def test_no_problem_is_on_two_sides(learnt):
    train, validation, test = (prompts(learnt.path / name) for name in ("build-1", "validation/start", "test/model"))
    assert (len(validation), len(test)) == (12, 16) and len(train | validation | test) == len(train) + 28
    assert SearchRun(learnt.path / "test/model").stats["trained_on"] == 0


def test_the_page_shows_the_changed_answers_as_text(learnt, tmp_path):
    page, score = dom(learnt.path / "report.html", tmp_path), learnt.comparison.overall[1]
    assert page.count('class="pair"') == score.won + score.lost > 0 and page.count("<svg") == 3
    assert "<title>trl-search improve" in page and "&lt;script&gt;" in page and "<script" not in page


def test_a_finished_folder_runs_nothing_again_even_after_a_move(copied, learnt, model_dir, launched):
    again = improve(model_dir, questions(80), ImproveConfig(copied, **SMALL, **LEARNS, eval={"max_batch_size": 2}))
    assert not launched and again.as_dict() == learnt.as_dict()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sft": {"learning_rate": 0.5}}, "sft-1 was run with `learning_rate` 0.02, and not 0.5.*redo them: sft-1, "),
        (
            {"num_rounds": 2, "max_total_tokens": 2000},
            "lead to the stage build-2, where the earlier ones led to model",
        ),
        ({"test_size": 0.5}, "on another split"),
        ({"instruction": "Be brief."}, "other problems, prompts"),
    ],
)
def test_options_that_would_change_a_finished_stage_are_refused(changes, message, copied, model_dir, launched):
    with pytest.raises(InputError, match=message):
        improve(model_dir, questions(80), ImproveConfig(copied, **SMALL | LEARNS | changes))
    assert not launched


def test_deleted_stages_are_redone_but_none_is_left_stale(copied, model_dir, launched):
    shutil.rmtree(copied / "model")
    with pytest.raises(
        InputError, match="also delete the folders of those that came after it: test/start, test/model"
    ):
        improve(model_dir, questions(80), config := ImproveConfig(copied, **SMALL, **LEARNS))
    shutil.rmtree(copied / "test")
    assert improve(model_dir, questions(80), config).is_better and launched == ["model", "test-start", "test-model"]


def test_the_data_and_the_model_are_pushed_privately_and_no_problem_with_the_model(copied, model_dir, hub):
    improve(model_dir, questions(80), ImproveConfig(copied, **SMALL, **LEARNS, push_to_hub=True))
    assert {name: each.private for name, each in hub.repositories.items()} == {
        "me/moved": True,
        "me/moved-build-1": True,
    }
    files = hub.repositories["me/moved"].files
    assert b"better than the start" in files["README.md"] and "model.safetensors" in files
    assert not any(b"What is" in content for content in files.values())


def test_someone_elses_model_is_found_before_any_stage(model_dir, tmp_path, hub, launched):
    launched.clear()
    hub.repositories["me/taken"] = Repository(True, {"config.json": b"{}"})
    with pytest.raises(InputError, match="holds another model"):
        improve(model_dir, problems(20), ImproveConfig(tmp_path / "taken", push_to_hub=True))
    assert not launched


def test_when_nothing_is_learnt_it_says_so_and_keeps_the_start(model_dir, tmp_path):
    config = ImproveConfig(tmp_path, **SMALL | {"reward_func": never, "max_completion_length": None})
    result = improve(model_dir, problems(12), config)
    assert not result.is_better and "No stage beat the start" in str(result) and "gave no rows" in str(result)
    kept, start = (AutoModelForCausalLM.from_pretrained(each).state_dict() for each in (result.model_dir, model_dir))
    torch.testing.assert_close(kept, start, rtol=0, atol=0)
    longest = max(SearchRun(tmp_path / "pilot/1024").rollouts["generated_tokens"])
    assert longest <= result.max_completion_length < 1024


def test_a_gain_in_validation_that_the_test_does_not_confirm_is_not_called_better(model_dir, tmp_path):
    result = improve(model_dir, problems(60), ImproveConfig(tmp_path, **SMALL, **LEARNS, test_size=0.05))
    assert result.kept.name != "start" and not result.is_better
    assert "does not show that the model is better" in (result.model_dir / "README.md").read_text()


def test_a_teacher_two_rounds_and_given_test_sets(model_dir, tmp_path):
    teacher = str(shutil.copytree(model_dir, tmp_path / "teacher"))
    for name, start in (("near", 25), ("far", 100)):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, problems(5, start))))
    options = {"eval_dataset_name": [tmp_path / "near.jsonl", tmp_path / "far.jsonl"], "stages": ["build", "sft"]}
    config = ImproveConfig(
        tmp_path / "out", **SMALL, **LEARNS, **options, num_rounds=2, teacher_model_name_or_path=teacher
    )
    result = improve(model_dir, problems(30), config)
    assert result.problems == {"train": 21, "validation": 4, "test": 10}
    assert list(result.comparison.test_sets) == ["near", "far"]
    first, second = (run.record.read_settings() for run in result.searches)
    assert (first.model, first.student["name"]) == (teacher, model_dir)
    assert second.student["name"] == str(result.path / "sft-1") and second.options["seed"] != first.options["seed"]
    assert not prompts(result.path / "build-1") & prompts(result.path / "test/start/near")
    reached = [prompts(run.path) for run in result.searches]
    assert len(reached[0]) < 21 and len(reached[0] | reached[1]) >= min(21, sum(map(len, reached)) - 3)


def test_a_filter_and_grpo_on_images(vlm_dir, tmp_path):
    rows = [row | {"image": tiny.picture((12 * n, 0, 0))} for n, row in enumerate(problems(16))]
    options = {"filter": {"threshold": 0}, "grpo": {"max_steps": 2}, "stages": ["filter", "grpo"]}
    result = improve(
        vlm_dir, rows, ImproveConfig(tmp_path, max_completion_length=40, reward_func=tiny.coin_reward, **options)
    )
    recipe = yaml.safe_load((tmp_path / "recipes/grpo-1.yaml").read_text())
    assert recipe["dataset_config"] == "selected" and len(result.candidates[1].history("reward")) == 2


def test_a_failed_stage_can_be_given_other_options(model_dir, tmp_path, launched):
    def config(**sft):
        return ImproveConfig(tmp_path, **SMALL, stages=["build", "sft"], sft=sft)

    with pytest.raises(RunError, match="The stage sft-1 failed"):
        improve(model_dir, problems(20), config(dataset_train_split="missing"))
    launched.clear()
    improve(model_dir, problems(20), config(max_steps=1))
    assert launched[0] == "sft-1"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--stages sft", "`build` makes the rows"),
        ("--stages dpo build", "in that order"),
        ('--grpo {"beta":1}', "not among the `stages`"),
        ('--sft {"learning_rat":1}', "In the options for `sft`: Unknown option --learning_rat"),
        ('--dpo {"lr_scheduler_type":"steep"}', "In the options for `dpo`: .*steep"),
        ('--build {"max_rollouts":0}', "In the options for `build`: `max_rollouts` must be"),
        ('--sft {"per_device_train_batch_size":0}', "must be a whole number"),
        ('--build {"output_dir":"x"}', "`improve` sets `output_dir`"),
        ('--eval {"vllm_server_base_url":"http://127.0.0.1:1"}', "would not have the weights"),
        ("--max_problems 2", "2 usable problems, which leaves none"),
        ("--eval_dataset_name missing.jsonl", "There is no file or folder missing.jsonl"),
        ("--eval_dataset_name problems.jsonl", "overlaps an excluded set"),
        ("--reward_func nowhere.reward", "Cannot import"),
        ("--teacher_model_name_or_path .", "Cannot load the model"),
        ("--accelerate_config problems.jsonl", "accelerate"),
        ("--max_total_tokens 100 --max_completion_length 256", "less than one solution"),
        ("--output_dir .", "holds other things"),
    ],
)
def test_bad_input_is_one_message_before_any_stage(flags, message, model_dir, tmp_path, monkeypatch, launched):
    monkeypatch.chdir(tmp_path)
    launched.clear()
    Path("problems.jsonl").write_text("\n".join(map(json.dumps, problems(20))))
    usual = ["--model_name_or_path", model_dir, "--dataset_name", "problems.jsonl", "--output_dir", "out"]
    with pytest.raises(SystemExit) as stop:
        main(["improve", *usual, *flags.split()])
    assert re.search(message, str(stop.value)) and not launched and not Path("out").exists()


def test_a_dry_run_projects_the_search_and_writes_nothing(model_dir, tmp_path, capsys):
    (file := tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, problems(40))))
    flags = {"model_name_or_path": model_dir, "dataset_name": file, "output_dir": tmp_path / "out", **SMALL}
    main(["improve", "--dry_run", *(f"--{name}={value}" for name, value in flags.items())])
    assert "26 problems to train on" in (printed := capsys.readouterr().out) and "sft rows" in printed
    assert not (tmp_path / "out").exists()


def test_what_no_other_process_could_load_is_refused(model_dir, tmp_path):
    with pytest.raises(InputError, match="give its folder"):
        improve(tiny.model(), problems(20), ImproveConfig(tmp_path))
    with pytest.raises(InputError, match="Define it at the top of a module"):
        improve(model_dir, problems(20), ImproveConfig(tmp_path, reward_func=lambda **_: [1.0]))


@pytest.mark.parametrize("recipe", sorted(Path("recipes/improve").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_recipe_passes_every_check(recipe, model_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(Launcher, "run", lambda *_: False)
    for name, rows in (("train", problems(200)), ("test", problems(5, start=500))):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = {"model_name_or_path": model_dir, "output_dir": tmp_path / "out", "use_vllm": False}
    flags |= {"dataset_name": tmp_path / "train.jsonl", "eval_dataset_name": tmp_path / "test.jsonl"}
    flags |= {"teacher_model_name_or_path": model_dir} if "teacher" in recipe.read_text() else {}
    with pytest.raises(SystemExit, match="The stage validation/start failed"):
        main(["improve", "--config", str(recipe), *(f"--{name}={value}" for name, value in flags.items())])
