import json
import re
from pathlib import Path

import pytest
from datasets import Dataset, DatasetDict

from tests.fakes import ScriptedEngine, builder, problems, solver
from trl_search import EvalConfig, SearchRun, compare
from trl_search.cli import main
from trl_search.errors import InputError
from trl_search.problems.sources.naming import names_of

SETS = {"small": problems(4), "large": problems(10, start=2)}


def save(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def vote(model_dir, folder, replies, answer="0.5", **kwargs):
    """The scores of one problem, whose samples are these replies."""
    left = list(replies)
    search = builder(model_dir, ScriptedEngine(lambda *_: left.pop()), **kwargs)
    config = EvalConfig(folder, num_samples=len(replies), max_completion_length=60)
    return search.evaluate([{"question": "Find x.", "answer": answer}], config).stats["scores"]


@pytest.mark.parametrize(
    ("answers", "score"),
    [
        (["0.5", r"\frac{1}{2}", "1/2", "3", "3"], 1),
        (["0.5", "0.5", "0.25", r"\frac{1}{4}", "1/4"], 0),
        (["0.5", "0.5", "x+1", "1+x", "7"], 1 / 2),
        (["0.5", "1", "2"], 1 / 3),
        (["0.5", "", "", "9 " * 99, "9 " * 99], 1),
    ],
)
def test_equal_answers_vote_together_and_a_tie_is_shared(model_dir, tmp_path, answers, score):
    scores = vote(model_dir, tmp_path, [rf"\boxed{{{answer}}}" for answer in answers])
    assert scores[f"maj@{len(answers)}"]["mean"] == pytest.approx(score)


def test_there_is_no_vote_on_solutions_without_a_final_answer(model_dir, tmp_path):
    def runs(completions, **_):
        return [float("return" in completion[-1]["content"]) for completion in completions]

    scores = vote(model_dir, tmp_path, ["def f(): return", "def f(): pass"], answer=None, reward_func=runs)
    assert list(scores) == ["accuracy", "pass@2"]


def test_several_test_sets_share_one_start_and_score_as_they_do_alone(model_dir, tmp_path):
    engine = ScriptedEngine()
    runs = builder(model_dir, engine).evaluate(SETS, EvalConfig(tmp_path / "both", num_samples=3))
    assert (list(runs), engine.starts, len(engine.requests)) == (["small", "large"], 1, 42)
    for name, rows in SETS.items():
        alone = builder(model_dir).evaluate(rows, EvalConfig(tmp_path / name, num_samples=3))
        assert runs[name].stats["scores"] == alone.stats["scores"] and runs[name].path == tmp_path / "both" / name
        assert runs[name].rollouts.to_list() == alone.rollouts.to_list()
        assert runs[name].stats["mean_length"] == sum(alone.rollouts["generated_tokens"]) / len(alone.rollouts)
    mean = sum(run.stats["scores"]["accuracy"]["mean"] for run in runs.values()) / 2
    assert re.search(rf"accuracy +pass@2 +pass@3 +maj@3 +tokens\nsmall +4 .*\n.*\nmean +{mean:.1%} ", str(runs))

    builder(model_dir, engine := ScriptedEngine()).evaluate(
        SETS | {"new": problems(1, start=50)}, EvalConfig(tmp_path / "both", num_samples=3)
    )
    assert len(engine.requests) == 3
    with pytest.raises(InputError, match="a run for each test set. Name one, such as .*small"):
        SearchRun(tmp_path / "both")
    with pytest.raises(InputError, match="a run for each test set. Give all the sets again"):
        builder(model_dir).evaluate(SETS["small"], EvalConfig(tmp_path / "both", num_samples=3))


def test_the_sets_share_the_budget(model_dir, tmp_path):
    config = EvalConfig(tmp_path, max_completion_length=200, max_total_tokens=700)
    for _ in range(2):
        runs = builder(model_dir).evaluate(SETS, config)
        assert sum(run.stats["generated_tokens"] for run in runs.values()) <= 700
        assert runs["large"].stats["unfinished"] and "test set" in str(runs)


def test_a_comparison_has_each_set_and_counts_a_problem_in_both_once(model_dir, tmp_path):
    def evaluate(name, right, sets):
        return builder(model_dir, ScriptedEngine(solver(right))).evaluate(sets, EvalConfig(tmp_path / name))

    start = evaluate("start", lambda n: n == 0, SETS)
    comparison = compare(start, evaluate("new", lambda n: n in (3, 9), SETS))
    figures = {name: (new.problems, new.won, new.lost) for name, (_, new) in comparison.test_sets.items()}
    assert figures == {"small": (4, 1, 1), "large": (10, 2, 0)} and "All test sets: 12 problems" in str(comparison)
    assert [(change.test_set, change.row) for change in comparison.changes()] == [
        ("small", 1),
        ("small", 4),
        ("large", 8),
    ]
    assert list(compare(start, evaluate("one", 1, SETS["large"])).test_sets) == ["small", "large"]


def test_bad_sets_are_named_before_anything_is_sampled(model_dir, tmp_path):
    (tmp_path / "used").mkdir(), (tmp_path / "used" / "notes.txt").touch()
    engine = ScriptedEngine()
    for sets, options, message in [
        (SETS | {"odd": [{"text": 1}]}, {}, "^Test set odd: "),
        ({"../up": problems(1)}, {}, "also its folder's"),
        ({}, {}, "no test set"),
        ([save(tmp_path / "a.jsonl", problems(1)), save(tmp_path / "A.json", problems(1))], {}, "both be called 'a'"),
        (SETS, {"output_dir": tmp_path / "used"}, "already holds notes.txt"),
        (SETS, {"push_to_hub": True}, "trl-search push"),
    ]:
        with pytest.raises(InputError, match=message):
            builder(model_dir, engine).evaluate(sets, EvalConfig(**{"output_dir": tmp_path / "new"} | options))
    assert not engine.starts and not (tmp_path / "new").exists()


def test_names_are_as_short_as_tells_the_sets_apart(tmp_path):
    one, other, third = (save(tmp_path / name, []) for name in ("gsm/test.jsonl", "math/test.csv", "aime.24.JSONL.gz"))
    assert names_of([one, third, "openai/gsm8k:main", Path(one).parent]) == ["test", "aime.24", "gsm8k-main", "gsm"]
    assert names_of([one, other]) == ["gsm-test", "math-test"]


def test_of_a_dataset_with_splits_the_test_split_is_scored_and_regraded(model_dir, tmp_path):
    splits = DatasetDict(train=Dataset.from_list(problems(5)), test=Dataset.from_list(problems(2, start=7)))
    run = builder(model_dir).evaluate(splits, EvalConfig(tmp_path))
    assert run.rollouts["answer"] == run.regrade(problems=splits).rollouts["answer"] == ["14", "16"]


def test_the_command_takes_several_sets(model_dir, tmp_path, capsys):
    files = [save(tmp_path / f"{name}.jsonl", rows) for name, rows in SETS.items()]
    folder = ["--output_dir", str(tmp_path / "scores"), "--max_completion_length", "8"]
    main(["eval", "--model_name_or_path", model_dir, "--dataset_name", *files, *folder])
    assert re.search(r"\nsmall +4 .*\nlarge +10 .*\nmean ", capsys.readouterr().out)
    assert SearchRun(tmp_path / "scores" / "large").record.read_settings().dataset == "large.jsonl"
