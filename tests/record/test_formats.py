"""What earlier releases stored must open, whole. Never regenerate these fixtures: add a folder for a new format."""

import shutil
from datetime import date
from pathlib import Path

import pytest
import torch

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems
from tests.record.test_resume import OpeningsConfig
from tests.search.test_steering import overthinker
from trl_search import AdaSTaRConfig, BranchDPOConfig, SearchConfig, SearchRun, answer_reward
from trl_search.engines.model import ModelSource
from trl_search.errors import InputError
from trl_search.problems.reader import ProblemReader
from trl_search.problems.store import ProblemSet
from trl_search.record.log import LogWriter
from trl_search.rewards.identity import identify
from trl_search.trainers.adastar.state import AdaSTaRState

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")


def test_a_build_with_continued_rollouts_exports_and_regrades(tmp_path):
    run = SearchRun(shutil.copytree(FORMAT_1 / "build", tmp_path / "run"))
    for stats in (run.export().stats, run.regrade().stats):
        assert (stats["problems"], stats["skipped"], stats["correct"], stats["generated_tokens"]) == (2, 1, 7, 1994)
        assert stats["unfinished"] == 0 and sorted(set(run.rollouts["reward"])) == [0, 1]
        assert stats["rows"] == {"sft": 4, "dpo": 10, "stepwise": 14, "rollouts": 14}
    assert run.sft[0]["completion"][0]["content"].startswith("We halve keep add take move check count.\n\nWe match")


def opened(fixture, tmp_path, monkeypatch):
    """A copy, which takes the tiny model for the one that made it."""
    run = SearchRun(shutil.copytree(fixture, tmp_path / "run"))
    weights = run.record.read_settings().experiment["weights"]
    monkeypatch.setattr(ModelSource, "fingerprint", lambda _: weights)
    return run


def test_an_adaptive_build_with_sampled_conclusions_exports_and_grows_by_rejection(model_dir, tmp_path, monkeypatch):
    run = opened(FORMAT_1 / "adaptive", tmp_path, monkeypatch).export()
    assert run.stats["rows"] == {"sft": 4, "dpo": 10, "stepwise": 16, "rollouts": 20}
    stored = {(row["problem_id"], row["text"]) for row in run.rollouts}

    config = SearchConfig(run.path, strategy="rejection", max_rollouts=20, max_completion_length=200, stop_early=False)
    grown = builder(model_dir, ScriptedEngine(overthinker)).build(problems(2, start=3), config)
    texts = [(row["problem_id"], row["text"]) for row in grown.rollouts]
    assert all(any(key == id and text.startswith(old) for key, text in texts) for id, old in stored)
    assert grown.stats["correct"] > 7
    card = (run.path / "README.md").read_text()
    assert "began with the `adaptive` strategy" in card and "was_adaptive" not in card


def test_rescued_solutions_stay_and_the_card_says_who_wrote_their_last_line(model_dir, tmp_path, monkeypatch):
    run = opened(FORMAT_1 / "rescued", tmp_path, monkeypatch)
    config = SearchConfig(run.path, strategy="rejection", max_rollouts=5, max_completion_length=150, stop_early=False)
    run = builder(model_dir, engine := ScriptedEngine(overthinker)).build(problems(1, start=3), config)
    assert len(engine.requests) == 2 and run.sft[0]["completion"][0]["content"].endswith("3 + 3 = 6.\n\n\\boxed{6}")
    card = (run.path / "README.md").read_text()
    assert "wrote the last line" in card and "rescue:" not in card


def test_a_run_with_a_reward_and_a_strategy_of_the_users_resumes_wherever_their_files_are(
    model_dir, tmp_path, monkeypatch
):
    def coin_reward(**row):
        return tiny.coin_reward(**row)

    run = opened(FORMAT_1 / "custom", tmp_path, monkeypatch)
    tokenizer = tiny.tokenizer(run.record.read_settings().template["source"])
    engine, rows = (
        ScriptedEngine(lambda *_: "Add.</think>So 2.", tokenizer),
        [problems(1)[0] | {"day": date(2020, 1, 2)}],
    )
    with pytest.raises(InputError, match="`reward function`"):
        builder(model_dir, engine).build(rows, OpeningsConfig(run.path, max_rollouts=3))
    assert [problem.columns for problem in run.record.problems(run.record.read_settings())] == rows
    run = builder(model_dir, engine, reward_func=coin_reward).build(rows, OpeningsConfig(run.path, max_rollouts=3))
    assert len(engine.requests) == 1 and list(run.rollouts["scores"])[:2] == [{"coin_reward": 1}, {"coin_reward": 0}]
    assert run.sft[0]["completion"] == [
        {"role": "assistant", "content": "<think>\nAdd.</think>So 1.", "ending": "<|im_end|>"}
    ]


def test_a_migration_that_is_interrupted_leaves_the_old_record(tmp_path, monkeypatch):
    def content():
        return {path: path.read_bytes() for path in run.record.folder.rglob("*.json*")}

    run = SearchRun(shutil.copytree(FORMAT_1 / "build", tmp_path / "run"))
    before = content()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(LogWriter, "mark_finished", lambda *_: 1 / 0)
        run.export()
    assert content() == before and run.export().stats["rollouts"] == 14


@pytest.mark.parametrize(("name", "config_type"), [("adastar", AdaSTaRConfig), ("dpo", BranchDPOConfig)])
def test_a_checkpoints_pickled_arguments_load(name, config_type):
    arguments = torch.load(FORMAT_1 / f"{name}_training_args.bin", weights_only=False)
    assert type(arguments) is config_type and arguments.learning_rate == 0.25


def test_a_filter_with_images_exports(tmp_path):
    run = SearchRun(shutil.copytree(FORMAT_1 / "filter", tmp_path / "run")).export()
    assert list(run.scored["iterations"]) == [0, 2]
    assert [(row["answer"], row["image"].getpixel((0, 0))) for row in run.selected] == [("7", (0, 0, 255))]


def test_an_adastar_state_loads_for_the_same_problems():
    state = AdaSTaRState.load(FORMAT_1, ProblemSet(ProblemReader(problems(6), SearchConfig("unused"))).fingerprint)
    assert (state.iteration, state.last_step, state.cursor, len(state.examples)) == (2, 5, 2, 6)
    assert state.queue.order.tolist() == [5, 4, 1, 0, 3, 2]


def test_a_build_of_format_2_has_its_strategy_scores_sides_and_student(tmp_path):
    run = SearchRun(shutil.copytree(FORMAT_2 / "build", tmp_path / "run")).export()
    assert (run.stats["rows"], run.stats["unfinished"]) == ({"sft": 4, "dpo": 6, "stepwise": 9, "rollouts": 9}, 0)
    assert (
        run.rollouts[0]["scores"] == {"answer_reward": 1, "coin_reward": 0} and len(run.load("rollouts", "test")) == 3
    )
    assert run.sft[0]["completion"].startswith("We halve keep add")
    settings = run.record.read_settings()
    columns = next(iter(run.record.problems(settings))).columns
    assert (columns["day"], columns["raw"], columns["mongo"]) == (date(2020, 1, 2), b"\xff", {"$date": "soon"})
    assert settings.rewards[0]["fingerprint"] == identify(answer_reward).fingerprint


def test_an_adastar_state_of_format_2_has_its_endings():
    state = AdaSTaRState.load(FORMAT_2, ProblemSet(ProblemReader(problems(6), SearchConfig("unused"))).fingerprint)
    assert {example.ending for example in state.examples} == {"<|im_end|>"}
