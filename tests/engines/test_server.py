"""The HTTP engines against stand-ins that misbehave. `test_vllm.py` runs them against the real thing."""

import asyncio
import json
import random
import threading
import time
from unittest.mock import Mock

import pytest

from tests import tiny
from tests.fakes import problems, solver
from tests.stand_in import serve
from trl_search import DifficultyConfig, EngineConfig, JudgeReward, SearchConfig, SearchDatasetBuilder
from trl_search.engines import http
from trl_search.engines.vllm import VLLMEngine
from trl_search.errors import InputError, RunError

KEY = "sk-very-secret"
TOKENIZER = tiny.tokenizer()


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(http, "LONGEST_WAIT", 0.02)


def completions(request, with_ids=True):
    if request.path == "/v1/models":
        return 200, {"data": [{"id": "tiny", "max_model_len": 400}]}
    body = json.loads(request.body)
    prompt, _, prefix = TOKENIZER.decode(body["prompt"]).rpartition("assistant\n")
    text = solver()(prompt, prefix, random.Random(body["seed"]))
    ids = TOKENIZER.encode(text)
    assert len(body["prompt"]) + body["max_tokens"] == 400
    choice = {"text": text, "finish_reason": "stop", "token_ids": ids if with_ids else None}
    return 200, {"choices": [choice], "usage": {"completion_tokens": len(ids)}}


def chat(text, **message):
    choice = {"message": {"content": text, **message}, "finish_reason": "stop"}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 5}}


def build(model_dir, folder, url, **engine):
    config = EngineConfig(**{"vllm_server_base_url": url, "served_model_name": "tiny"} | engine)
    return SearchDatasetBuilder(model_dir, config).build(problems(4), SearchConfig(folder, max_rollouts=5))


@pytest.fixture(scope="module")
def expected(model_dir, tmp_path_factory):
    with serve(completions) as url:
        return build(model_dir, tmp_path_factory.mktemp("healthy"), url).rollouts.to_list()


@pytest.mark.parametrize(
    "fault",
    [(429, {}, {"Retry-After": 1}), (500, {}), (200, b"<html>"), (200, {"choices": []}), None, "stall"],
    ids=str,
)
def test_a_failed_request_is_repeated(fault, model_dir, tmp_path, expected):
    failed = set()

    def once_each(request):
        if request.body and request.body not in failed:
            failed.add(request.body)
            return time.sleep(1) if fault == "stall" else fault
        return completions(request)

    with serve(once_each) as url:
        assert build(model_dir, tmp_path, url, request_timeout=0.5).rollouts.to_list() == expected


def test_a_server_that_stays_down_ends_the_run_and_a_restart_finishes_it(model_dir, tmp_path, expected):
    answers = iter(range(9))
    with (
        serve(lambda request: completions(request) if next(answers, None) is not None else None) as url,
        pytest.raises(RunError, match="did not answer"),
    ):
        build(model_dir, tmp_path, url, max_retries=2)
    with pytest.raises(RunError, match=f"The server at {url}/v1/models did not answer"):
        build(model_dir, tmp_path, url)
    with serve(completions) as url:
        assert build(model_dir, tmp_path, url).rollouts.to_list() == expected


def test_a_server_that_returns_only_text_grows_trees_too(model_dir, tmp_path, expected):
    with serve(lambda request: completions(request, with_ids=False)) as url:
        assert build(model_dir, tmp_path, url + "/v1/").rollouts.to_list() == expected


def test_concurrency_is_bounded(model_dir, tmp_path):
    active, counts = set(), []

    def counting(request):
        active.add(threading.get_ident())
        counts.append(len(active))
        time.sleep(0.05)
        active.remove(threading.get_ident())
        return completions(request)

    with serve(counting) as url:
        build(model_dir, tmp_path, url, max_batch_size=3)
    assert max(counts) == 3


def test_only_our_own_key_is_sent_and_it_is_written_nowhere(model_dir, tmp_path, monkeypatch):
    def guarded(request):
        if (sent := request.headers["Authorization"]) != f"Bearer {KEY}":
            return 401, {"error": f"got {sent}"}
        return (
            (400, {"error": f"bad request from {sent}"})
            if b"What is 1" in TOKENIZER.decode(json.loads(request.body or "{}").get("prompt", [])).encode()
            else completions(request)
        )

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serve(guarded) as url:
        with pytest.raises(RunError, match="got None.*TRL_SEARCH_API_KEY"):
            build(model_dir, tmp_path, url)
        monkeypatch.setenv("TRL_SEARCH_API_KEY", KEY)
        assert "bad request from Bearer ***" in build(model_dir, tmp_path, url).skipped()[0]["reason"]
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY.encode() not in written and b"127.0.0.1" not in written


def test_a_server_with_another_model_is_refused(model_dir, tmp_path):
    with serve(completions) as url, pytest.raises(InputError, match="It serves: tiny"):
        build(model_dir, tmp_path, url, served_model_name=None)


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


@pytest.mark.parametrize("reason", ["abort", "error"])
def test_a_request_that_vllm_failed_in_process_is_not_taken_for_a_cut_off_rollout(reason):
    output = Mock(request_id="1", outputs=[Mock(token_ids=[5], finish_reason=reason)])
    with pytest.raises(RunError, match=reason):
        VLLMEngine.step(Mock(**{"llm.llm_engine.step.return_value": [output]}))
