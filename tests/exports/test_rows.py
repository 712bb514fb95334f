"""Which solutions become rows, and what the rows carry."""

from collections import Counter
from itertools import cycle

import pytest
from trl import SFTConfig, SFTTrainer

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems
from trl_search import BranchDPOConfig, BranchDPOTrainer, SearchConfig

PROBLEM = {"question": "Ana has 52 shells and finds 18. How many has she now?", "answer": "70"}
BOXED = "Tens and ones both need adding up here.\n\nSo 52 + 18 = \\boxed{70}."
BARE = "Together that makes 70."
FALSE_SUM = "Begin with what she finds today.\n\nWell, 52 + 18 = 60 for her.\n\nI make it \\boxed{70} in the end."
EMPTY_BOX = "It comes to 70.\n\\boxed{}"
WRONG, WRONG_BARE = "My guess would be \\boxed{34}.", "Perhaps she is left with 34."
LOOP = "Count the shells once more.\n\n" * 60


def build(model_dir, folder, *solutions, **options):
    """One rollout for each of these, in turn."""
    turns = cycle(solutions)
    engine = ScriptedEngine(lambda *_: next(turns), batch_size=1)
    usual = {"strategy": "rejection", "max_rollouts": len(solutions), "max_completion_length": 300}
    return builder(model_dir, engine).build([PROBLEM], SearchConfig(folder, **usual | options))


def texts(rows, column="completion"):
    return [turns[0]["content"] for turns in rows[column]]


def pairs(run):
    return set(zip(texts(run.dpo, "chosen"), texts(run.dpo, "rejected"), strict=True))


def test_flawed_solutions_are_left_out_and_counted_and_an_export_can_bring_them_back(model_dir, tmp_path):
    run = build(model_dir, tmp_path, FALSE_SUM, EMPTY_BOX, BOXED, BOXED, WRONG)
    assert run.stats["correct"] == 4 and texts(run.sft) == [BOXED] and pairs(run) == {(BOXED, WRONG)}
    assert run.stats["left_out"]["sft"] == {"false_arithmetic": 1, "empty_box": 1, "near_copy": 1}
    assert Counter(run.rollouts["flaw"]) == {"false_arithmetic": 1, "empty_box": 1, None: 3}
    assert "Left out 3 right solutions: " in str(run) and "1 with false arithmetic" in str(run)
    assert "| Right solutions with an empty box | 1 |" in (tmp_path / "README.md").read_text()
    assert set(texts(run.export(keep_flawed=True).sft)) == {FALSE_SUM, EMPTY_BOX, BOXED}


def test_a_run_says_so_if_every_right_solution_has_a_flaw(model_dir, tmp_path):
    run = build(model_dir, tmp_path, FALSE_SUM, WRONG)
    assert (len(run.sft), len(run.dpo)) == (0, 0) and run.stats["left_out"]["dpo"] == {"flawed_chosen_side": 1}
    assert "Every right solution was left out" in str(run)


def test_the_step_with_false_arithmetic_is_labelled_wrong(model_dir, tmp_path):
    (row,) = build(model_dir, tmp_path, FALSE_SUM, FALSE_SUM).stepwise
    assert "= 60" in row["completions"][1]
    assert (row["labels"], row["values"], row["visits"]) == ([True, False, True], [1, 1, 1], [2, 2, 2])


def test_solutions_in_the_prompts_format_come_first_and_can_be_required(model_dir, tmp_path):
    run = build(model_dir, tmp_path, BARE, BOXED)
    assert texts(run.sft) == [BOXED, BARE]
    assert texts(run.export(max_solutions=1).sft) == [BOXED] and run.stats["left_out"]["sft"] == {"over_the_cap": 1}
    assert texts(run.export(max_solutions=5, require_format=True).sft) == [BOXED]
    assert run.stats["left_out"]["sft"] == {"not_in_format": 1}


def test_a_search_goes_on_until_it_has_enough_solutions_that_can_be_rows(model_dir, tmp_path):
    options = {"max_solutions": 1, "max_rollouts": 9}
    run = build(model_dir, tmp_path, FALSE_SUM, EMPTY_BOX, BARE, **options)
    assert run.stats["rollouts"] == 3 and texts(run.sft) == [BARE]
    run = build(model_dir, tmp_path, BOXED, require_format=True, **options)
    assert run.stats["rollouts"] == 4 and texts(run.sft) == [BOXED]


def test_a_stricter_rule_leaves_a_problem_unfinished_if_no_tokens_are_left(model_dir, tmp_path):
    options = {"max_solutions": 1, "max_rollouts": 9, "max_completion_length": 20}
    assert build(model_dir, tmp_path, BARE, **options).stats["unfinished"] == 0
    assert build(model_dir, tmp_path, BARE, require_format=True, max_total_tokens=20, **options).stats["unfinished"]


def test_no_pair_can_be_told_apart_by_its_format(model_dir, tmp_path):
    run = build(model_dir, tmp_path / "both", BOXED, BARE, WRONG, WRONG_BARE, "34.\n\\boxed{}")
    assert pairs(run) == {(BOXED, WRONG), (BARE, WRONG_BARE)}
    assert run.stats["left_out"]["dpo"] == {"format_differs": 1}


def test_a_loop_that_was_cut_off_is_a_rejected_side_only_if_asked_and_trains(model_dir, tmp_path):
    long_but_no_loop = " ".join(f"Shell {n} is there." for n in range(99))
    run = build(model_dir, tmp_path / "data", BOXED, LOOP, long_but_no_loop)
    assert (run.stats["truncated"], len(run.dpo)) == (2, 0)
    ((chosen, rejected),) = pairs(run.export(reject_loops=True))
    assert chosen == BOXED and LOOP.startswith(rejected) and run.dpo[0]["rejected_step"] == rejected
    config = BranchDPOConfig(tmp_path / "model", max_steps=1, **tiny.QUIET)
    assert BranchDPOTrainer(model_dir, args=config, train_dataset=run.dpo).train().training_loss > 0


def test_a_rollout_says_where_it_forked(model_dir, tmp_path):
    rows = builder(model_dir).build(problems(1), SearchConfig(tmp_path, max_rollouts=15, stop_early=False)).rollouts
    by_number = {row["rollout"]: row for row in rows}
    forks = [row for row in rows if row["parent_rollout"] is not None]
    assert forks and all(row["shared_characters"] == 0 for row in rows if row not in forks)
    for row in forks:
        shared = row["text"][: row["shared_characters"]]
        assert by_number[row["parent_rollout"]]["text"].startswith(shared)
        assert shared.count("\n\n") >= row["shared_steps"] > 0


@pytest.mark.parametrize("taken", ["completion", "messages", "labels", "input_ids"])
def test_rows_carry_the_inputs_columns_and_none_is_mistaken_for_the_rows_own(taken, model_dir, tmp_path):
    given = [problems(1)[0] | {"topic": "sums", "meta": {"level": 3}, taken: "mine"}]
    run = builder(model_dir).build(given, SearchConfig(tmp_path / "data", problem_column="question", max_rollouts=7))
    for rows in (run.sft, run.dpo, run.stepwise, run.rollouts):
        assert (rows[0]["topic"], rows[0]["meta"], rows[0][f"original_{taken}"]) == ("sums", {"level": 3}, "mine")
    trainer = SFTTrainer(model_dir, SFTConfig(tmp_path / "sft", **tiny.QUIET), train_dataset=run.sft)
    assert texts(run.sft)[0] in trainer.processing_class.decode(trainer.train_dataset[0]["input_ids"])
