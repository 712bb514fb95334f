import asyncio
import gc
import json
import logging
import weakref

import pytest
from datasets import load_dataset

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems, solver
from trl_search import SearchConfig, SearchDatasetBuilder, SearchRun, check_answer
from trl_search.errors import BadProblem, InputError, RunError
from trl_search.sampling.policy import Policy


def content(turns):
    return turns[0]["content"]


def test_every_config_holds_what_it_should(model_dir, tmp_path):
    run = builder(model_dir).build(problems(6), SearchConfig(tmp_path, max_solutions=3, max_pairs=4))
    answers = {row["problem_id"]: 2 * int(content(row["prompt"]).split()[2]) for row in run.rollouts}

    def right(row, text):
        return check_answer(text, answers[row["problem_id"]])

    assert len(run.sft) == 6 * 3 and all(right(row, content(row["completion"])) for row in run.sft)
    assert len(run.dpo) == 6 * 4
    for row in run.dpo:
        assert right(row, content(row["chosen"])) and not right(row, content(row["rejected"]))
        for side in ("chosen", "rejected"):
            assert content(row[side]).startswith(row["prefix"] + (row[f"{side}_step"] or ""))
        assert row["chosen_wins"] > 0 == row["rejected_wins"]
        assert (row["chosen_step"] is None) == (row["rejected_visits"] == 1)
    assert any(run.dpo["prefix"]) and any(run.dpo["chosen_step"])
    for row in run.stepwise:
        assert row["labels"][-1] == right(row, "".join(row["completions"]))
        assert row["labels"] == [value > 0 for value in row["values"]]
    assert all(row["correct"] == right(row, row["text"]) for row in run.rollouts)

    stats = json.loads((tmp_path / "stats.json").read_text())
    assert (stats["problems"], stats["solved"], stats["rollouts"]) == (6, 6, len(run.rollouts))
    assert stats["correct"] == sum(run.rollouts["correct"]) >= stats["distinct_correct"] >= 18
    assert stats["generated_tokens"] == sum(run.rollouts["generated_tokens"]) and stats["rollouts"] < 6 * 33
    assert load_dataset(str(tmp_path))["train"].to_list() == run.sft.to_list()
    for name in ("dpo", "stepwise", "rollouts"):
        assert load_dataset(str(tmp_path), name)["train"].to_list() == SearchRun(tmp_path).load(name).to_list()


def test_results_depend_on_the_seed_and_not_on_the_order_of_arrival(model_dir, tmp_path):
    def texts(name, seed, **engine):
        engine = ScriptedEngine(**engine)
        run = builder(model_dir, engine).build(problems(5), SearchConfig(tmp_path / name, seed=seed, max_rollouts=9))
        assert len({request.seed for request in engine.requests}) == len(engine.requests)
        return list(run.rollouts["text"])

    assert texts("a", 0) == texts("b", 0, batch_size=1, shuffle_seed=1) != texts("c", 1)


def test_a_fork_continues_the_sampled_ids_though_the_template_trims(model_dir, tmp_path):
    engine = ScriptedEngine()
    builder(model_dir, engine).build(problems(3), SearchConfig(tmp_path, stop_early=False))
    prefixes = [prompt.rpartition("assistant\n")[2] for prompt in engine.prompts()]
    assert any(prefixes) and all(prefix.endswith(".\n\n") and "<|" not in prefix for prefix in prefixes if prefix)


def test_rejection_draws_a_fixed_number_or_stops_at_the_cap(model_dir, tmp_path):
    config = {"strategy": "rejection", "max_rollouts": 12, "max_solutions": 2}
    fixed = builder(model_dir).build(problems(4), SearchConfig(tmp_path / "a", stop_early=False, **config))
    capped = builder(model_dir).build(problems(4), SearchConfig(tmp_path / "b", **config))
    assert fixed.stats["rollouts"] == 48 and capped.stats["correct"] == 8 == len(fixed.sft)


def test_the_token_budget_is_a_hard_limit_spent_on_whole_trees(model_dir, tmp_path):
    config = {"max_completion_length": 300, "max_rollouts": 9, "stop_early": False}
    run = builder(model_dir).build(problems(100), SearchConfig(tmp_path, max_total_tokens=20_000, **config))
    assert 19_000 < run.stats["generated_tokens"] <= 20_000
    assert run.stats["problems"] - (100 - run.stats["unfinished"]) <= 4 and "max_total_tokens" in str(run)
    run = builder(model_dir).build(problems(100), SearchConfig(tmp_path, max_total_tokens=30_000, **config))
    assert 29_000 < run.stats["generated_tokens"] <= 30_000


def test_a_search_begins_at_first_row_and_takes_earlier_rows_last(model_dir, tmp_path):
    engine = ScriptedEngine()
    run = builder(model_dir, engine).build(problems(5), SearchConfig(tmp_path, max_rollouts=1, first_row=4))
    assert [prompt.split("What is ")[1][0] for prompt in engine.prompts()] == list("34012")
    assert [row["prompt"][0]["content"][8] for row in run.rollouts] == list("01234")


def test_few_shot_examples_vary_and_never_reach_the_data_or_give_the_answer_away(model_dir, tmp_path):
    examples = [{"question": f"What is {n} + {n}?", "solution": f"EXAMPLE {n}"} for n in range(6)]
    engine = ScriptedEngine()
    config = SearchConfig(tmp_path, few_shot_examples=examples, num_few_shot=1, max_rollouts=9)
    run = builder(model_dir, engine).build(problems(1), config)
    shown = [prompt.split("EXAMPLE ")[1][0] for prompt in engine.prompts()]
    assert len(set(shown)) > 2 and "0" not in shown and "EXAMPLE" not in str(run.rollouts.to_list())


def test_a_cut_off_rollout_is_neither_right_nor_wrong(model_dir, tmp_path):
    engine = ScriptedEngine(lambda prompt, prefix, rng: "The answer is 0" + " 0" * 99)
    run = builder(model_dir, engine).build(
        problems(1), SearchConfig(tmp_path, max_completion_length=20, max_rollouts=3)
    )
    assert run.stats["truncated"] == 3 and list(run.rollouts["correct"]) == [None] * 3
    assert len(run.sft) == len(run.dpo) == len(run.stepwise) == 0 and "chosen" in run.dpo.column_names
    assert len(load_dataset(str(tmp_path), "rollouts")["train"]) == 3
    assert "Nothing was solved" in str(run) and "Raise `max_completion_length` from 20" in str(run)


def test_a_run_of_cut_off_rollouts_stops_early(model_dir, tmp_path):
    engine = ScriptedEngine()
    with pytest.raises(RunError, match="Raise `max_completion_length` from 5"):
        builder(model_dir, engine).build(problems(500), SearchConfig(tmp_path, max_completion_length=5))
    assert len(engine.requests) < 300


def test_problems_that_cannot_be_searched_are_skipped_and_named(model_dir, tmp_path):
    def script(prompt, prefix, rng):
        if "What is 1 " in prompt:
            raise BadProblem("the server refused it")
        return solver()(prompt, prefix, rng)

    rows = [*problems(2), {"question": "Why? " * 400, "answer": 1}, {"question": "Prove it.", "answer": "proof"}]
    run = builder(model_dir, ScriptedEngine(script)).build(rows, SearchConfig(tmp_path))
    assert (run.stats["problems"], run.stats["skipped"]) == (1, 3)
    assert [entry["row"] for entry in run.skipped()] == [2, 3, 4] and "fills the model's context of 512" in str(run)


def test_the_model_is_not_loaded_if_no_prompt_fits(model_dir, tmp_path):
    engine = ScriptedEngine()
    with pytest.raises(InputError, match="Row 1: its prompt of .* fills the model's context"):
        builder(model_dir, engine).build([{"question": "Why? " * 400, "answer": 1}], SearchConfig(tmp_path))
    assert engine.starts == 0


def test_a_base_model_gets_plain_text_and_may_not_invent_the_next_problem(model_dir, tmp_path):
    engine = ScriptedEngine(lambda *_: " It is 0.\nProblem: What is 9 + 9? It is 18.", tiny.tokenizer(None))
    run = builder(model_dir, engine).build(problems(1), SearchConfig(tmp_path, max_rollouts=1, instruction=""))
    assert run.sft[0]["prompt"] == "Problem: What is 0 + 0?\n\nSolution:" and run.sft[0]["completion"] == " It is 0."
    assert "\nProblem:" in engine.requests[0].sampling.stop_strings


def test_a_template_and_a_tokenizer_that_both_add_bos_give_one(model_dir, tmp_path):
    tokenizer = tiny.tokenizer("{{ bos_token }}" + tiny.CHATML)
    tokenizer.add_bos_token = True
    assert tokenizer.encode("a")[0] == tokenizer.bos_token_id
    engine = ScriptedEngine(tokenizer=tokenizer)
    builder(model_dir, engine).build(problems(1), SearchConfig(tmp_path, max_rollouts=1))
    assert list(engine.requests[0].ids).count(tokenizer.bos_token_id) == 1


def test_thinking_that_the_prompt_opened_must_end(model_dir, tmp_path):
    tokenizer = tiny.tokenizer(tiny.CHATML.replace("assistant\n{% endif", "assistant\n<think>\n{% endif"))
    engine = ScriptedEngine(lambda *_: r"Maybe \boxed{0}. Wait", tokenizer)
    run = builder(model_dir, engine).build(problems(1), SearchConfig(tmp_path, max_rollouts=1))
    assert run.rollouts[0]["text"].startswith("<think>\nMaybe") and run.rollouts[0]["correct"] is False


def test_the_splitter_can_be_replaced(model_dir, tmp_path):
    run = builder(model_dir, step_splitter=lambda text: [text]).build(problems(1), SearchConfig(tmp_path))
    assert {len(steps) for steps in run.stepwise["completions"]} == {1}


def test_a_build_runs_inside_a_notebooks_event_loop(model_dir, tmp_path):
    async def cell():
        return builder(model_dir).build(problems(1), SearchConfig(tmp_path))

    assert asyncio.run(cell()).stats["solved"] == 1


def test_a_finished_problems_prompt_is_freed_without_the_garbage_collector(model_dir, tmp_path, monkeypatch):
    """It holds the decoded images, and the collector runs too seldom to bound them."""
    alive, counts, make = weakref.WeakValueDictionary(), [], Policy.prompt

    def prompt(self, problem):
        alive[problem.id] = made = make(self, problem)
        counts.append(len(alive))
        return made

    monkeypatch.setattr(Policy, "prompt", prompt)
    gc.disable()
    try:
        builder(model_dir, ScriptedEngine(batch_size=2)).build(problems(100), SearchConfig(tmp_path, max_rollouts=3))
    finally:
        gc.enable()
    assert len(counts) == 100 and max(counts) < 30


def test_an_engine_may_be_a_dictionary_of_options(model_dir):
    assert SearchDatasetBuilder(model_dir, {"use_vllm": True}).source.engine.use_vllm
    for wrong in ({"vllm": True}, "vllm"):
        with pytest.raises(InputError, match="An engine is an `EngineConfig` or a dictionary"):
            SearchDatasetBuilder(model_dir, wrong)


def test_the_first_prompt_and_reference_are_logged_as_the_model_and_the_checker_see_them(model_dir, tmp_path, caplog):
    row, engine = {"body": "Ana has 9.", "question": "What is 9 + 9?", "answer": "9*2\n#### 18"}, ScriptedEngine()
    with caplog.at_level(logging.INFO, "trl_search"):
        builder(model_dir, engine).build([row | {"answer": None}, row], SearchConfig(tmp_path, max_rollouts=1))
    assert f"The first prompt, from row 2:\n{engine.prompts()[0]}\nIts reference: 18" in caplog.messages
