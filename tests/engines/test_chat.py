"""A chat-only API and the judge, against stand-ins that answer as the hosted APIs are documented to."""

import asyncio
import json
import random

import pytest

from tests.fakes import problems, solver
from tests.stand_in import serve
from trl_search import DifficultyConfig, EngineConfig, EvalConfig, JudgeReward, SearchConfig, SearchDatasetBuilder
from trl_search.errors import InputError, RunError

RIGHT = "It is \\boxed{0}."


def chat(text, finish_reason="stop", tokens=5, **message):
    choice = {"message": {"content": text, **message}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": tokens}}


def evaluate(api, folder, count=1, **options):
    with serve(api) as url:
        engine = EngineConfig(chat_api_base_url=url, max_retries=0, max_batch_size=1)
        return SearchDatasetBuilder("hosted-model", engine).evaluate(problems(count), EvalConfig(folder, **options))


def test_a_chat_only_api_serves_rejection_and_refuses_trees(tmp_path):
    bodies = []

    def api(request):
        bodies.append(body := json.loads(request.body))
        return chat(solver()(body["messages"][0]["content"], "", random.Random(body["seed"])), reasoning="Hm.")

    with serve(api) as url:
        builder = SearchDatasetBuilder("hosted-model", EngineConfig(chat_api_base_url=url))
        for search, config in ((builder.build, SearchConfig), (builder.filter, DifficultyConfig)):
            with pytest.raises(InputError, match="cannot continue"):
                search(problems(2), config(tmp_path))
        run = builder.build(problems(2), SearchConfig(tmp_path, strategy="rejection", max_solutions=3))
    assert len(run.sft) == 6 and run.sft[0]["completion"][0]["content"].startswith("<think>\nHm.\n</think>\n\nWe ")
    assert set(bodies[0]) == {"model", "messages", "max_completion_tokens", "seed", "temperature", "top_p"}


@pytest.mark.parametrize(
    ("replies", "reward"),
    [
        (["Verdict: yes", "Yes."], 1.0),
        (["Verdict: no", "**Verdict:** Yes", 'Not "Verdict: yes". Verdict: no'], 0.0),
        (["Verdict: yes", "I wonder.", "Verdict: no"], None),
    ],
)
def test_the_judge_takes_a_majority_and_asks_no_more_than_it_must(replies, reward):
    replies, prompts = list(replies), []

    def api(request):
        prompts.append(json.loads(request.body)["messages"][0]["content"])
        return chat(replies.pop(0))

    with serve(api) as url:
        judge = JudgeReward("judge", EngineConfig(chat_api_base_url=url))
        assert asyncio.run(judge(["Capital?"], ["<think>Lyon</think>Paris {reference}"], answer=["PARIS"])) == [reward]
        judge.close()
    assert not replies and "Paris {reference}" in prompts[0] and "Lyon" not in prompts[0]


def test_the_judge_runs_on_the_default_engine_within_a_build(model_dir, tmp_path):
    rows = [{"question": "Why?", "answer": "It depends on what we assume about the road, and on the weather too."}]
    judge = JudgeReward(model_dir, prompt="{solution}", max_completion_length=30)
    run = SearchDatasetBuilder(model_dir, reward_func=judge).build(rows, SearchConfig(tmp_path, max_rollouts=5))
    assert run.stats["ungraded"] >= 3 and run.stats["correct"] == run.stats["skipped"] == 0


def test_the_judge_can_leave_a_field_out_and_is_another_judge_then():
    def api(request):
        return (400, {}) if "temperature" in json.loads(request.body) else chat("Verdict: yes")

    with serve(api) as url:
        engine = EngineConfig(chat_api_base_url=url)
        judge = JudgeReward("judge", engine, generation_kwargs={"temperature": None})
        assert asyncio.run(judge(["Capital?"], ["Paris"], answer=["PARIS"])) == [1.0]
        judge.close()
    assert judge.__name__ != JudgeReward("judge", engine).__name__


@pytest.mark.parametrize(
    ("reason", "tokens", "finished"),
    [
        ("eos", 5, True),
        ("STOP", 5, True),
        (None, 5, True),
        (None, 50, False),
        ("model_length", 5, False),
        ("content_filter", 5, False),
    ],
)
def test_each_apis_finish_reasons_are_understood(reason, tokens, finished, tmp_path):
    stats = evaluate(lambda _: chat(RIGHT, reason, tokens), tmp_path, max_completion_length=50).stats
    assert (stats["correct"], stats["truncated"]) == (finished, not finished)


@pytest.mark.parametrize("reason", ["error", "insufficient_system_resource"])
def test_a_reply_that_failed_is_no_rollout(reason, tmp_path):
    with pytest.raises(RunError, match=f"the finish reason '{reason}'"):
        evaluate(lambda _: chat(RIGHT, reason), tmp_path)


THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


@pytest.mark.parametrize(
    ("choice", "text"),
    [
        ({"message": {"role": "assistant"}}, ""),
        ({}, ""),
        ({"message": {"content": [THINKING, {"type": "text", "text": RIGHT}]}}, f"<think>\nHm.\n</think>\n\n{RIGHT}"),
    ],
)
def test_a_reply_may_have_no_content_or_content_in_parts(choice, text, tmp_path):
    reply = {"choices": [choice | {"finish_reason": "stop"}], "usage": {"prompt_tokens": 9, "total_tokens": 12}}
    run = evaluate(lambda _: (200, reply), tmp_path)
    assert list(run.rollouts["text"]) == [text] and run.stats["generated_tokens"] == 3


def test_fields_can_be_added_and_removed(tmp_path):
    bodies = []

    def strict(request):
        bodies.append(body := json.loads(request.body))
        return (422, {"extra": "forbidden"}) if {"temperature", "max_completion_tokens"} & set(body) else chat(RIGHT)

    with pytest.raises(RunError, match="forbidden.*`generation_kwargs`"):
        evaluate(strict, tmp_path, count=50)
    assert len(bodies) <= 4
    fields = {"temperature": None, "seed": None, "max_tokens": True, "reasoning_effort": "low"}
    assert evaluate(strict, tmp_path, generation_kwargs=fields, max_completion_length=70).stats["correct"] == 1
    del bodies[-1]["messages"]
    assert bodies[-1] == {"model": "hosted-model", "top_p": 1.0, "max_tokens": 70, "reasoning_effort": "low"}


def test_an_api_that_ignores_the_length_limit_is_sent_its_older_name(tmp_path):
    def api(request):
        limit = json.loads(request.body).get("max_tokens")
        return chat(RIGHT, "length", limit) if limit else chat(RIGHT, tokens=900)

    assert evaluate(api, tmp_path, count=3, max_completion_length=50).stats["generated_tokens"] == 900 + 50 + 50


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"chat_template_kwargs": {"enable_thinking": False}}, "chat_template_kwargs"),
        ({"generation_kwargs": {"seed": 1}}, "seed"),
        ({"generation_kwargs": {"n": 4}}, "n"),
        ({"generation_kwargs": {"top_k": 4}, "top_k": 9}, "top_k"),
    ],
)
def test_an_option_that_would_be_lost_is_refused_by_name(options, name, tmp_path):
    with pytest.raises(InputError, match=f"`{name}`"):
        evaluate(lambda _: chat(RIGHT), tmp_path, **options)
