"""Choosing prompts, starting inside solutions, and stopping when there is nothing to learn."""

import numpy as np
import pytest
import torch
from datasets import Dataset

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems, solver
from tests.trainers.grpo.twins import OPTIONS, prompts, reward
from trl_search import DifficultyConfig, SearchConfig, SearchGRPOConfig, SearchGRPOTrainer
from trl_search.errors import InputError, RunError
from trl_search.trainers.grpo.plan import PromptPlan
from trl_search.trainers.grpo.progress import Progress
from trl_search.trainers.worked_solutions import opening_steps, prefix_ids

STEPS = ["First we add the two numbers.\n\n", "Then we check the result of that.\n\n", "So the answer is \\boxed{4}."]


def config(folder, **options):
    return SearchGRPOConfig(folder, **OPTIONS | options)


def with_solutions(rows):
    return rows.add_column("solution", ["".join(STEPS)] * len(rows))


def live_share(rates, batches, **options):
    """Of the groups in the second half of a run, on problems with these pass rates."""
    rng, args = np.random.default_rng(0), config("unused", num_generations=8, **options)
    plan, live = PromptPlan(prompts(rates), args, 8), []
    for number in range(batches):
        batch = plan.batch(number, lambda rows: rng.binomial(args.screening_rollouts, rates[rows]))
        plan.record(batch, wins := rng.binomial(8, rates[batch.rows]))
        assert len(set(batch.rows)) == 8
        live.append((wins > 0) & (wins < 8))
    return np.mean(live[batches // 2 :])


def test_beliefs_find_the_problems_that_teach_and_screening_finds_them_in_a_first_epoch():
    assert live_share(np.tile([0, 1, 0, 0.5], 25), 40, choose_prompts=True) > 0.8
    many = np.tile([0, 1, 0, 0.5], 1000)
    assert live_share(many, 20, choose_prompts=True) < 0.35
    assert (
        live_share(many, 20, choose_prompts=True, screening_rollouts=3) > 0.45
    )  # Three rollouts differ in 3 x 0.25 x 0.75.


@pytest.mark.parametrize(
    ("rewards", "wins"),
    [
        ([[0, 0, 0], [1, 0, 1], [1, 1, 1]], [0, 2, 3]),
        ([[0, 0, 0], [0, 0, 0]], [0, 0]),
        ([[1, 1, 1], [2, 1, 0], [2, 2, 2]], [0, 1, 3]),
        ([[np.nan] * 3, [np.nan, 1, 0]], [0, 1]),
    ],
)
def test_wins_on_any_scale_of_rewards(rewards, wins):
    assert Progress().wins(np.array(rewards, float)).tolist() == wins


def test_a_filter_gives_first_beliefs_to_its_own_rows_and_to_the_users(model_dir, tmp_path):
    search = builder(model_dir, ScriptedEngine(solver(lambda n: n % 2)))
    run = search.filter(problems(6), DifficultyConfig(tmp_path / "filter"))
    args = config(tmp_path, choose_prompts=True, search_runs=tmp_path / "filter")
    assert PromptPlan(run.selected, args, 2).beliefs.losses.tolist() == [4, 4, 4]
    own = Dataset.from_list([{"prompt": [{"role": "user", "content": row["question"]}]} for row in problems(3, 4)])
    beliefs = PromptPlan(own, args, 2).beliefs
    assert (beliefs.wins > 0).tolist() == [False, True, False] and (beliefs.losses > 0).tolist() == [
        True,
        False,
        False,
    ]
    with pytest.raises(InputError, match="has searched none of the prompts"):
        PromptPlan(prompts([1, 1]), args, 2)


def test_a_builds_solution_is_revealed_after_a_failure_and_less_as_the_model_improves(model_dir, tmp_path):
    run = builder(model_dir, ScriptedEngine(solver(1))).build(problems(1), SearchConfig(tmp_path / "build"))
    rows = Dataset.from_list([{"prompt": problems(1)[0]["question"]}])
    plan, shown = PromptPlan(rows, config(tmp_path, prefixed_share=1, search_runs=[run.path]), 1), []
    for number, wins in enumerate([0, 0, 0, 4, 4, 4, 4, 4, 4]):
        shown += (batch := plan.batch(number, None)).prefixes
        plan.record(batch, np.array([wins]))
    assert [prefix.count("\n\n") for prefix in shown] == [0, 2, 3, 4, 2, 1, 1, 1, 0]
    assert any(row["completion"][0]["content"].startswith(shown[3]) for row in run.sft)


def test_a_prefix_holds_no_marked_answer_and_opens_no_thinking_twice(tokenizer):
    assert opening_steps("".join(STEPS)) == STEPS[:2]
    assert opening_steps("".join([STEPS[0], STEPS[2], "\n\n", STEPS[1], STEPS[1]])) == STEPS[:1]
    assert opening_steps("42") == opening_steps(42) == opening_steps(None) == []
    ids = prefix_ids(tokenizer, tokenizer.encode("assistant\n<think>\n"), "<think>\nFirst we add", 99)
    assert tokenizer.decode(ids) == "First we add"


def test_prefixes_reach_the_reward_carry_no_loss_and_stay_out_of_evaluation(model_dir, tmp_path):
    seen, batches = [], []

    def needs_help(completions, completion_ids, **columns):
        seen.append([completion[0]["content"].startswith(STEPS[0]) for completion in completions])
        return [float(helped and len(ids) % 2) for helped, ids in zip(seen[-1], completion_ids, strict=True)]

    class Watched(SearchGRPOTrainer):
        def _note_progress(self, batch):
            batches.append(batch)
            super()._note_progress(batch)

    rows = with_solutions(prompts([1] * 4))
    trainer = Watched(model_dir, needs_help, config(tmp_path, prefixed_share=0.5, max_completion_length=60), rows)
    trainer.train()
    trainer.evaluate(rows)
    assert [sum(helped) for helped in seen] == [0, 8, 0, 0]
    assert [entry["groups/prefixed"] for entry in trainer.state.log_history[:2]] == [0, 0.5]
    without_loss = [
        ids[mask == 0] for ids, mask in zip(batches[1]["completion_ids"], batches[1]["tool_mask"], strict=True)
    ]
    assert tiny.tokenizer().batch_decode(without_loss) == [STEPS[0]] * 8 + [""] * 8
    assert trainer.state.log_history[1]["grad_norm"] > 0 and batches[1]["completion_ids"].shape[1] <= 60


def test_a_planned_run_resumes_with_its_beliefs(model_dir, tmp_path):
    def train(checkpoint, count=24):
        options = {
            "choose_prompts": True,
            "screening_rollouts": 2,
            "prefixed_share": 0.25,
            "max_completion_length": 40,
        }
        args = config(tmp_path, **options, save_strategy="steps", save_steps=2, max_steps=4)
        trainer = SearchGRPOTrainer(model_dir, tiny.coin_reward, args, with_solutions(prompts([1] * count)))
        trainer.train(checkpoint and str(tmp_path / checkpoint))
        return trainer

    whole, resumed = train(None), train("checkpoint-2")
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())
    assert resumed.plan.beliefs.wins.tolist() == whole.plan.beliefs.wins.tolist()
    assert whole.progress.groups == 16 and whole.progress.generated_tokens > 1.2 * whole.progress.trained_tokens
    with pytest.raises(InputError, match="beliefs about 24 prompts, and the dataset has 20"):
        train("checkpoint-2", 20)


@pytest.mark.parametrize(
    ("score", "options", "steps", "message"),
    [
        (None, {}, 3, "No reward gave a number for any of 16 groups"),
        (0.0, {"max_dead_groups": 1}, 15, "in each of 64 groups.* cut off. Raise `max_completion_length`"),
        (1.0, {"max_steps": 2, "max_completion_length": 99}, 2, "Nothing was learnt.*mean was 1"),
    ],
)
def test_a_run_that_learns_nothing_ends_in_an_error(score, options, steps, message, model_dir, tmp_path):
    args = config(tmp_path, **{"max_steps": 10**6, "max_completion_length": 2} | options)
    trainer = SearchGRPOTrainer(model_dir, lambda prompts, **_: [score] * len(prompts), args, prompts([1] * 4))
    with pytest.raises(RunError, match=message):
        trainer.train()
    assert trainer.state.global_step == steps


def test_a_run_that_has_learnt_all_it_can_stops_early_and_keeps_its_model(model_dir, tmp_path, caplog):
    def mastered(trainer_state, **columns):
        return [1.0] * 16 if trainer_state.global_step else reward(**columns)

    args = config(tmp_path, max_steps=10**6, max_dead_groups=1, max_completion_length=2)
    assert SearchGRPOTrainer(model_dir, mastered, args, prompts([1] * 4)).train().global_step < 20
    assert caplog.text.count("Stopping early: the last 64 groups") == 1


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"choose_prompts": True}, prompts([1] * 4).to_iterable_dataset(), "needs a `Dataset`"),
        ({"choose_prompts": True}, prompts([1]), "A batch takes 4 prompts, and the dataset has 1"),
        ({"prefixed_share": 0.5}, prompts([1] * 4).add_column("answer", ["4"] * 4), "no row has one"),
        ({"prefixed_share": 0.5, "solution_column": "work"}, prompts([1] * 4), "no such column"),
        ({"screening_rollouts": 2}, None, "no effect without `choose_prompts`"),
        ({"choose_prompts": True, "search_runs": ["nowhere"]}, prompts([1] * 4), "not the folder of a run"),
    ],
)
def test_bad_options_are_named_before_the_model_loads(options, rows, message, tmp_path):
    with pytest.raises(InputError, match=message):
        SearchGRPOTrainer("nobody/nothing", reward, config(tmp_path, **options), rows)
