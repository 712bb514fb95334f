import datetime

import pytest
from datasets import ClassLabel, Dataset, Image, load_dataset
from trl import GRPOConfig, GRPOTrainer

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems, solver
from trl_search import DifficultyConfig, EvalConfig, SearchConfig, SearchDatasetBuilder, answer_reward
from trl_search.errors import BadProblem, InputError
from trl_search.exports.evaluation import pass_at
from trl_search.exports.significance import wilson_estimate


def by_remainder(n):
    return [1, 0.3, 0.1, 0][n % 4]


def filtered(model_dir, folder, rows=None, script=None, **config):
    engine = ScriptedEngine(script or solver(by_remainder))
    return builder(model_dir, engine).filter(rows or problems(40), DifficultyConfig(folder, **config)), engine


def test_the_early_stop_selects_what_the_full_search_does_and_grows_into_it(model_dir, tmp_path):
    early, first = filtered(model_dir, tmp_path / "early")
    selected = list(early.selected["question"])
    full, whole = filtered(model_dir, tmp_path / "full", max_iterations=50)
    assert selected == list(full.selected["question"]) and 10 < len(selected) < 30
    assert len(first.requests) * 3 < len(whole.requests)
    assert all(row["selected"] == (row["iterations"] > 5) for row in full.scored)

    grown, second = filtered(model_dir, tmp_path / "early", max_iterations=50)
    assert grown.scored.to_list() == full.scored.to_list()
    assert len(first.requests) + len(second.requests) == len(whole.requests)
    assert sum(full.stats["iterations"]) + full.stats["unsolved"] == 40 and "unsolved ##" in str(full)


def test_other_thresholds_need_only_an_export_unless_the_search_stopped_too_soon(model_dir, tmp_path):
    run, _ = filtered(model_dir, tmp_path)
    assert len(run.export(threshold=0).selected) == sum(count > 0 for count in run.scored["iterations"])
    for change in ({"threshold": 9}, {"threshold": 5, "keep_unsolved": False}):
        with pytest.raises(InputError, match="--max_iterations 50"):
            run.export(**change)
    run, _ = filtered(model_dir, tmp_path, max_iterations=50)
    selected = run.export(threshold=7, keep_unsolved=False).selected
    assert len(selected) and all(selected["solved"]) and min(selected["iterations"]) > 7


def test_faults_are_skipped_and_never_hard(model_dir, tmp_path):
    def script(prompt, prefix, rng):
        if "What is 1 " in prompt and prefix:
            raise BadProblem("the server refused it")
        return "on and " * 200 if "What is 2 " in prompt else solver(0)(prompt, prefix, rng)

    run, _ = filtered(model_dir, tmp_path, [*problems(3), {"question": "Prove it.", "answer": ""}], script)
    assert list(run.scored["selected"]) == [True, False, False, False] and run.stats["skipped"] == 3
    assert list(run.scored["skipped"]) == [
        None,
        "the server refused it",
        "its rollouts were cut off or not graded",
        "the reference is empty",
    ]
    assert run.selected[0]["common_wrong_answer"] == "1"


def test_a_guesser_does_not_make_yes_or_no_problems_easy(model_dir, tmp_path):
    rows = [{"question": f"Is {n} odd?", "answer": "yes"} for n in range(30)]

    def guess(prompt, prefix, rng):
        return f"Answer: {rng.choice(['yes', 'no'])}"

    assert len(filtered(model_dir, tmp_path / "a", rows, guess)[0].selected) >= 27
    assert len(filtered(model_dir, tmp_path / "b", rows, guess, against_chance=False)[0].selected) < 10
    assert len(filtered(model_dir, tmp_path / "c", rows, lambda *_: "Answer: yes")[0].selected) == 0


def test_the_pass_rate_method_keeps_a_range(model_dir, tmp_path):
    config = {"method": "pass_rate", "num_samples": 20, "min_pass_rate": 0.05, "max_pass_rate": 0.6}
    early, few = filtered(model_dir, tmp_path / "early", problems(12), **config)
    full, many = filtered(model_dir, tmp_path / "full", problems(12), stop_early=False, **config)
    assert list(early.scored["selected"]) == [0.05 <= rate < 0.6 for rate in full.scored["pass_rate"]]
    assert len(few.requests) < len(many.requests) == 240
    assert set(full.export(min_pass_rate=0.99, max_pass_rate=1).selected["pass_rate"]) == {1}
    with pytest.raises(InputError, match="too early"):
        early.export(min_pass_rate=0.99, max_pass_rate=1)


def test_the_inputs_own_columns_come_back_with_their_types(model_dir, tmp_path):
    extra = {"level": 1, "when": datetime.datetime(2020, 1, 2), "raw": b"\xff", "tags": {"a": [1.5]}}
    rows = Dataset.from_list(
        [row | extra | {"answer": f"Add.\n#### {row['answer']}"} for row in problems(4)]
    ).cast_column("level", ClassLabel(names=["low", "high"]))
    run, _ = filtered(model_dir, tmp_path, rows)
    scored = load_dataset(str(tmp_path), "scored")["train"].select_columns(rows.column_names)
    assert scored.to_list() == rows.to_list() and scored.features == rows.features
    assert (run.selected[-1]["answer"], run.selected[-1]["original_answer"]) == ("6", "Add.\n#### 6")


def test_untyped_rows_keep_every_value(model_dir, tmp_path):
    rows = [row | {"note": note} for row, note in zip(problems(3), [1, "x", {}], strict=True)]
    rows[2] |= {"late": [1], "solved": "mine"}
    scored = filtered(model_dir, tmp_path, rows)[0].scored
    assert [list(scored[name]) for name in ("note", "late", "original_solved")] == [
        ["1", "x", "{}"],
        [None, None, [1]],
        [None, None, "mine"],
    ]


def test_the_selection_feeds_a_build_and_stock_grpo(model_dir, tmp_path):
    rows = [row | {"choices": [row["answer"], "none"]} for row in problems(2)]
    hard = filtered(model_dir, tmp_path / "hard", rows, lambda *_: "Answer: B")[0].selected
    assert hard.to_list() == load_dataset(str(tmp_path / "hard"))["train"].to_list()
    built = builder(model_dir).build(hard, SearchConfig(tmp_path / "data", max_rollouts=1))
    assert (
        built.rollouts.select_columns(["problem_id", "prompt"]).to_list()
        == hard.select_columns(["problem_id", "prompt"]).to_list()
    )

    config = GRPOConfig(
        tmp_path / "grpo",
        use_cpu=True,
        bf16=False,
        max_steps=1,
        max_completion_length=8,
        num_generations=2,
        per_device_train_batch_size=2,
        report_to=[],
    )
    trainer = GRPOTrainer(model_dir, answer_reward, config, hard)
    trainer.train()
    assert trainer.state.log_history[-1]["rewards/answer_reward/mean"] == 0


def test_evaluation_gives_pass_at_k_with_intervals_and_keeps_the_outputs(model_dir, tmp_path):
    engine = ScriptedEngine(solver(lambda n: [1, 0.5, 0][n % 3]))
    run = builder(model_dir, engine).evaluate(problems(30), EvalConfig(tmp_path / "many", num_samples=6))
    scores = run.stats["scores"]
    assert list(scores) == ["accuracy", "pass@2", "pass@4", "pass@6", "maj@6"]
    assert scores["accuracy"]["mean"] == pytest.approx(sum(run.rollouts["correct"]) / 180)
    assert scores["pass@6"]["mean"] == pytest.approx(run.stats["solved"] / 30) and "95% interval" in str(run)

    builder(model_dir, engine := ScriptedEngine()).evaluate(problems(1), EvalConfig(tmp_path / "one"))
    assert [request.sampling.temperature for request in engine.requests] == [0]


def test_the_estimators():
    assert pass_at(2, right=1, samples=4) == 0.5
    assert wilson_estimate(0.5, 100) == pytest.approx((0.5, 0.4038, 0.5962), abs=1e-4)
    assert wilson_estimate(0, 10) == pytest.approx((0, 0, 0.2775), abs=1e-4)


def test_a_base_models_selection_is_not_wrapped_a_second_time(model_dir, tmp_path):
    search = builder(model_dir, ScriptedEngine(lambda *_: " It is 9.", tiny.tokenizer(None)))
    hard = search.filter(problems(1), DifficultyConfig(tmp_path / "hard", system_prompt="Be exact.")).selected
    assert (
        search.build(hard, SearchConfig(tmp_path / "data", max_rollouts=1)).rollouts[0]["prompt"] == hard[0]["prompt"]
    )


def test_images_that_a_dataset_only_points_to_are_kept_and_their_folder_is_not(vlm_dir, tmp_path):
    tiny.picture("red").save(tmp_path / "red.png")
    rows = Dataset.from_list([{"question": "Find x", "answer": 1, "image": str(tmp_path / "red.png")}]).cast_column(
        "image", Image()
    )
    run = SearchDatasetBuilder(vlm_dir).filter(rows, DifficultyConfig(tmp_path / "run", threshold=0))
    (tmp_path / "red.png").unlink()
    assert run.export().scored[0]["image"].getpixel((0, 0)) == (255, 0, 0)
    assert str(tmp_path) not in str(run.scored.data.to_pylist())
