"""The real huggingface_hub and datasets clients, against the stand-in."""

import re
import shutil

import datasets
import pytest
import yaml
from datasets import load_dataset

from tests import tiny
from tests.exports.hub import TOKEN, Repository
from tests.fakes import ScriptedEngine, builder, problems
from trl_search import AdaSTaRConfig, AdaSTaRTrainer, SearchConfig, SearchRun
from trl_search.cli import main
from trl_search.errors import InputError, RunError


@pytest.fixture(scope="module")
def original(model_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    datasets.Dataset.from_list(problems(6)).to_json(folder / "problems.jsonl")
    config = SearchConfig(
        folder / "data", instruction="Answer.\n```\n<script>alert(1)</script>", exclude=[problems(1, 99)]
    )
    return builder(model_dir).build(folder / "problems.jsonl", config)


@pytest.fixture
def run(original, tmp_path):
    return SearchRun(shutil.copytree(original.path, tmp_path / "data"))


def assert_loads(run, name="me/data"):
    for config in run.files:
        assert load_dataset(name, config)["train"].to_list() == run.load(config).to_list()


def test_a_push_is_private_loads_again_and_leaks_nothing(hub, run, caplog, model_dir):
    assert run.push_to_hub().endswith("/datasets/me/data")
    repository = hub.repositories["me/data"]
    assert (
        repository.private
        and hub.multipart_uploads
        and "Uploading `sft`: 30 rows of prompt, completion" in caplog.text
    )
    assert {name.partition("/")[0] for name in repository.files} == {"README.md", "difficulty.svg", *run.files}
    assert not any(
        secret.encode() in content
        for content in repository.files.values()
        for secret in (TOKEN, "127.0.0.1", "/tmp", model_dir)
    )
    assert_loads(run)

    card = repository.files["README.md"].decode()
    snippet = {}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], snippet)
    assert len(snippet["dataset"]["train"]) == 30 and "2502.11476" in card
    recipe = yaml.safe_load(re.search(r"````yaml\n(.*?)````", card, re.DOTALL)[1])
    assert (
        recipe["instruction"].endswith("</script>")
        and card.count("<script>") == 1
        and recipe["dataset_name"] == "problems.jsonl"
    )


def test_a_second_push_leaves_nothing_stale_and_keeps_other_files(hub, run):
    main(["push", str(run.path), "--hub_dataset_id", "me/data"])
    assert_loads(run)
    files = hub.repositories["me/data"].files
    files["sft/notes.parquet"] = b"mine"
    run.export(max_solutions=1, max_pairs=0).push_to_hub("data")
    assert sorted(name.partition("/")[0] for name in files if "/" in name) == ["rollouts", "sft", "sft", "stepwise"]
    assert_loads(run)


def test_a_public_repository_takes_an_explicit_word(hub, run):
    run.push_to_hub("me/data", public=True)
    assert not hub.repositories["me/data"].private
    with pytest.raises(InputError, match="is public"):
        run.push_to_hub("me/data")


def test_another_datasets_card_is_not_replaced(hub, run):
    hub.repositories["me/data"] = Repository(True, {"README.md": b"---\nlicense: mit\n---\n# My survey"})
    with pytest.raises(InputError, match="holds another dataset"):
        run.push_to_hub()


@pytest.mark.parametrize(
    ("name", "token", "message"),
    [
        ("me/data", "hf_wrong", "does not let this token"),
        ("them/data", TOKEN, "does not let this token"),
        ("a/b/c", TOKEN, "not a repository's name"),
    ],
)
def test_access_is_checked_before_the_search(name, token, message, hub, model_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", token)
    engine = ScriptedEngine()
    with pytest.raises(InputError, match=message):
        builder(model_dir, engine).build(
            problems(1), SearchConfig(tmp_path / "run", push_to_hub=True, hub_dataset_id=name)
        )
    assert engine.starts == 0


def test_a_build_pushes_at_its_end_through_a_rate_limit_and_a_dropped_connection(hub, model_dir, tmp_path):
    hub.faults = {"/preupload/": [(429, {})], "/storage/": [None, (429, {})]}
    assert_loads(builder(model_dir).build(problems(2), SearchConfig(tmp_path / "data", push_to_hub=True)))
    assert not any(hub.faults.values())


@pytest.mark.parametrize(
    "faults", [{"/storage/": [None] * 99}, {"/commit/": [(429, {})] * 99}, {"/commit/": [None] * 99}]
)
def test_a_failed_push_changes_nothing_and_can_be_repeated(faults, hub, run):
    hub.faults = faults
    with pytest.raises(RunError, match="Nothing is lost"):
        run.push_to_hub()
    assert hub.repositories["me/data"].files == {}
    hub.faults = {}
    run.push_to_hub()
    assert_loads(run)


def test_a_pushed_model_has_a_card_and_none_of_the_users_problems(hub, model_dir, tmp_path):
    options = tiny.QUIET | {"save_strategy": "steps", "save_steps": 1, "max_steps": 2, "max_completion_length": 40}
    config = AdaSTaRConfig(
        tmp_path / "model", push_to_hub=True, hub_model_id="me/model", per_device_train_batch_size=1, **options
    )
    trainer = AdaSTaRTrainer(model_dir, config, train_dataset=problems(9), reward_func=tiny.coin_reward)
    trainer.train()
    trainer.push_to_hub(dataset_name=str(tmp_path))
    files = hub.repositories["me/model"].files
    assert "model.safetensors" in files and not any("adastar" in name or name.endswith("parquet") for name in files)
    card = files["README.md"].decode()
    assert "2505.16322" in card and "initial_steps: 40" in card and "adastar/alpha" in card and "/tmp" not in card
