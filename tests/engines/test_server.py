"""The server engine against stand-ins that misbehave. `test_vllm.py` and `test_llama_cpp.py` run real servers."""

import json
import random
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from tests import tiny
from tests.fakes import problems, solver
from tests.stand_in import serve
from trl_search import EngineConfig, SearchConfig, SearchDatasetBuilder
from trl_search.engines import http
from trl_search.engines.client import allowed_connections
from trl_search.engines.vllm import VLLMEngine
from trl_search.errors import InputError, RunError

KEY = "sk-very-secret"
TOKENIZER = tiny.tokenizer()


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(http, "LONGEST_WAIT", 0.02)


def completions(request, with_ids=True, software=None, tokenizer=TOKENIZER):
    body = json.loads(request.body or "{}")
    if request.path == "/v1/models":
        return 200, {"data": [{"id": name, "max_model_len": 400, "owned_by": software} for name in ("tiny", "other")]}
    if request.path == "/tokenize":
        return 200, {"tokens": tokenizer.encode(body["prompt"])}
    if request.path != "/v1/completions":
        return 404, {}
    prompt, _, prefix = tokenizer.decode(body["prompt"]).rpartition("assistant\n")
    text = solver()(prompt, prefix, random.Random(body["seed"])) if prompt else prefix * body.get("echo", 0) + "."
    ids = tokenizer.encode(text)
    assert not prompt or len(body["prompt"]) + body["max_tokens"] == 400
    choice = {"text": text, "finish_reason": "stop", "token_ids": ids if with_ids else None}
    return 200, {"choices": [choice], "usage": {"completion_tokens": len(ids)}}


def problem_of(request):
    """The number in the problem that a request is for, if it is for one."""
    ids = json.loads(request.body)["prompt"] if request.path == "/v1/completions" else []
    return int(found[1]) if (found := re.search(r"What is (\d+)", TOKENIZER.decode(ids))) else None


def build(model_dir, folder, url, count=4, generation_kwargs=None, **engine):
    config = EngineConfig(**{"vllm_server_base_url": url, "served_model_name": "tiny"} | engine)
    options = SearchConfig(folder, max_rollouts=5, generation_kwargs=generation_kwargs)
    return SearchDatasetBuilder(model_dir, config).build(problems(count), options)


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
        if problem_of(request) is not None and request.body not in failed:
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
        return (400, {"error": f"bad request from {sent}"}) if problem_of(request) == 1 else completions(request)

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


def test_another_served_model_cannot_go_on_with_a_run(model_dir, tmp_path):
    with serve(completions) as url:
        build(model_dir, tmp_path, url)
        with pytest.raises(InputError, match="`served model` \\('tiny' then, 'other' now"):
            build(model_dir, tmp_path, url, served_model_name="other")


@pytest.mark.parametrize("endpoint", ["tokenize", "echo"])
def test_a_server_with_another_vocabulary_is_refused(endpoint, model_dir, tmp_path, expected):
    other = TOKENIZER.train_new_from_iterator(["Therefore apples weigh kilograms in all."], 300)

    def server(tokenizer):
        hidden = "/tokenize" if endpoint == "echo" else None
        return serve(
            lambda request: (404, {}) if request.path == hidden else completions(request, tokenizer=tokenizer)
        )

    with server(other) as url, pytest.raises(InputError, match="another vocabulary"):
        build(model_dir, tmp_path, url)
    with server(TOKENIZER) as url:
        assert build(model_dir, tmp_path, url).rollouts.to_list() == expected


def test_a_relative_with_other_special_tokens_is_refused(model_dir, tmp_path):
    def relative(request):
        status, reply = completions(request)
        swapped = {2: 3, 3: 2}
        return status, reply | {"tokens": [swapped.get(token, token) for token in reply.get("tokens", ())]}

    with serve(relative) as url, pytest.raises(InputError, match="another vocabulary"):
        build(model_dir, tmp_path, url)


def test_sglang_gets_a_top_k_that_it_takes_and_only_options_that_it_has(model_dir, tmp_path, expected):
    bodies = []

    def sglang(request):
        if request.path == "/v1/completions":
            bodies.append(body := json.loads(request.body))
            if body["top_k"] < 1 and body["top_k"] != -1:
                return 400, {"message": "top_k"}
        return completions(request, software="sglang")

    with serve(sglang) as url:
        with pytest.raises(InputError, match="cannot honour .* `bad_words`, `n`"):
            build(model_dir, tmp_path, url, generation_kwargs={"min_p": 0.1, "bad_words": ["Hm"], "n": 2})
        options = {"min_p": 0.1, "presence_penalty": None, "min_tokens": 999}
        assert build(model_dir, tmp_path, url, generation_kwargs=options).rollouts.to_list() == expected
    assert {(body["min_p"], body["presence_penalty"], body["max_tokens"] - body["min_tokens"]) for body in bodies} == {
        (0.1, 0.0, 0)
    }


def test_a_server_that_begins_to_refuse_everything_stops_the_run(model_dir, tmp_path, expected):
    answers = iter(range(9))

    def souring(request):
        return completions(request) if next(answers, None) is not None else (400, {"error": "No adapter."})

    with serve(souring) as url, pytest.raises(RunError, match="No adapter.*even a trivial request"):
        build(model_dir, tmp_path, url)
    with serve(completions) as url:
        assert build(model_dir, tmp_path, url).rollouts.to_list() == expected


def test_a_server_that_refuses_every_problem_and_nothing_else_stops_the_run(model_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(http, "MANY_REFUSALS", 3)
    with (
        serve(lambda request: completions(request) if problem_of(request) is None else (413, {})) as url,
        pytest.raises(RunError, match="problems in a row"),
    ):
        build(model_dir, tmp_path, url, count=20, max_batch_size=2)


def test_a_request_that_always_breaks_a_working_server_costs_only_its_problem(model_dir, tmp_path):
    with serve(lambda request: (500, {}) if problem_of(request) == 2 else completions(request)) as url:
        run = build(model_dir, tmp_path, url, max_retries=1)
    assert run.stats["rollouts"] == 15 and [entry["reason"] for entry in run.skipped()] == [
        "the server answered 500: {}"
    ]


def test_time_in_the_servers_queue_does_not_count_as_a_time_out(model_dir, tmp_path, expected):
    one_at_a_time = ThreadPoolExecutor(1)

    def queueing(request):
        one_at_a_time.submit(time.sleep, 0.1 * (problem_of(request) is not None)).result()
        return completions(request)

    with serve(queueing) as url:
        assert build(model_dir, tmp_path, url, request_timeout=0.8, max_retries=0).rollouts.to_list() == expected


def test_what_a_server_writes_past_a_stop_token_is_dropped(model_dir, tmp_path):
    def rambling(request):
        status, reply = completions(request)
        for choice in reply.get("choices", ()):
            choice |= {
                "token_ids": choice["token_ids"] + TOKENIZER.encode("<|im_end|>Next"),
                "finish_reason": "length",
            }
        return status, reply

    with serve(rambling) as url:
        run = build(model_dir, tmp_path, url)
    assert not run.stats["truncated"] and all(text.endswith("}.") for text in run.rollouts["text"])


@pytest.mark.parametrize(("hard_limit", "at_once"), [(256, 85), (4096, 1024)])
def test_a_low_limit_on_open_files_is_raised_or_kept(hard_limit, at_once):
    """The server holds every request until as many are open as the limit allows."""
    together = threading.Barrier(at_once)

    def holding(request):
        if request.path == "/v1/completions":
            together.wait(timeout=60)
        return completions(request)

    program = f"""
import resource, sys, types
from trl_search.engines.base import Request, Sampling
from trl_search.engines.config import EngineConfig
from trl_search.engines.server import ServerEngine
resource.setrlimit(resource.RLIMIT_NOFILE, (256, {hard_limit}))
config = EngineConfig(vllm_server_base_url=sys.argv[1], max_retries=0)
tokenizer = type("", (list,), dict(encode=lambda *_, **__: [], decode=lambda *_: ""))()
template = types.SimpleNamespace(between_turns=str)
engine = ServerEngine(types.SimpleNamespace(engine=config, served_name="tiny", tokenizer=tokenizer, template=template))
engine.start()
futures = [engine.submit(Request([9], 5, 0, Sampling())) for _ in range({at_once} * (1024 // {at_once}))]
assert all(future.result().ids for future in futures)
"""
    allowed_connections(1024)  # For the stand-in's own.
    with serve(holding) as url:
        subprocess.run([sys.executable, "-c", program, url], check=True)


@pytest.mark.parametrize("reason", ["abort", "error"])
def test_a_request_that_vllm_failed_in_process_is_not_taken_for_a_cut_off_rollout(reason):
    output = Mock(request_id="1", outputs=[Mock(token_ids=[5], finish_reason=reason)])
    with pytest.raises(RunError, match=reason):
        VLLMEngine.step(Mock(**{"llm.llm_engine.step.return_value": [output]}))
