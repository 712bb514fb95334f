"""What earlier releases stored must open, whole. Never regenerate these fixtures: add a folder for a new format."""

import shutil
from pathlib import Path

from tests.fakes import ScriptedEngine, builder, problems
from tests.search.test_adaptive import overthinker
from trl_search import SearchConfig, SearchRun
from trl_search.engines.model import ModelSource
from trl_search.problems.reader import ProblemReader
from trl_search.problems.store import ProblemSet
from trl_search.trainers.adastar.state import AdaSTaRState

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"


def test_a_build_with_continued_rollouts_exports_and_regrades(tmp_path):
    run = SearchRun(shutil.copytree(FORMAT_1 / "build", tmp_path / "run"))
    for stats in (run.export().stats, run.regrade().stats):
        assert (stats["problems"], stats["skipped"], stats["correct"], stats["generated_tokens"]) == (2, 1, 7, 1994)
        assert stats["rows"] == {"sft": 4, "dpo": 10, "stepwise": 14, "rollouts": 14}
    assert run.sft[0]["completion"][0]["content"].startswith("We halve keep add take move check count.\n\nWe match")


def test_an_adaptive_build_with_sampled_conclusions_exports_and_grows(model_dir, tmp_path, monkeypatch):
    run = SearchRun(shutil.copytree(FORMAT_1 / "adaptive", tmp_path / "run")).export()
    assert run.stats["rows"] == {"sft": 4, "dpo": 10, "stepwise": 16, "rollouts": 20}
    stored = {(row["problem_id"], row["text"]) for row in run.rollouts}

    monkeypatch.setattr(ModelSource, "fingerprint", lambda _: run.record.read_settings().experiment["weights"])
    config = SearchConfig(run.path, strategy="adaptive", max_rollouts=20, max_completion_length=200, stop_early=False)
    grown = builder(model_dir, ScriptedEngine(overthinker)).build(problems(2, start=3), config)
    texts = [(row["problem_id"], row["text"]) for row in grown.rollouts]
    assert all(any(key == id and text.startswith(old) for key, text in texts) for id, old in stored)
    assert grown.stats["correct"] > 7


def test_a_filter_with_images_exports(tmp_path):
    run = SearchRun(shutil.copytree(FORMAT_1 / "filter", tmp_path / "run")).export()
    assert list(run.scored["iterations"]) == [0, 2]
    assert [(row["answer"], row["image"].getpixel((0, 0))) for row in run.selected] == [("7", (0, 0, 255))]


def test_an_adastar_state_loads_for_the_same_problems():
    state = AdaSTaRState.load(FORMAT_1, ProblemSet(ProblemReader(problems(6), SearchConfig("unused"))).fingerprint)
    assert (state.iteration, state.last_step, state.cursor, len(state.examples)) == (2, 5, 2, 6)
    assert state.queue.order.tolist() == [5, 4, 1, 0, 3, 2]
