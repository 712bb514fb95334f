"""Several servers, and the ranks of a data-parallel one. `test_vllm.py` has two real servers."""

import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from tests.engines.test_server import build, completions, problem_of, short_waits  # noqa: F401
from tests.stand_in import serve
from trl_search import EngineConfig
from trl_search.cli.arguments import make_parser, parse
from trl_search.errors import InputError, RunError

COUNT = 12


@contextmanager
def servers(*responders):
    with ExitStack() as stack:
        yield [stack.enter_context(serve(respond)) for respond in responders]


def noting(seen, name):
    """A server that adds its `name` to the set of each problem that it gets."""

    def respond(request):
        if (problem := problem_of(request)) is not None:
            seen[problem].add(name)
        return completions(request)

    return respond


@pytest.fixture(scope="module")
def expected(model_dir, tmp_path_factory):
    with serve(completions) as url:
        return build(model_dir, tmp_path_factory.mktemp("one"), url, COUNT).rollouts.to_list()


def test_a_problem_stays_on_one_server(model_dir, tmp_path, expected):
    seen = defaultdict(set)
    with servers(*(noting(seen, name) for name in "abc")) as urls:
        assert build(model_dir, tmp_path, urls, COUNT).rollouts.to_list() == expected
    assert len(seen) == COUNT and all(len(names) == 1 for names in seen.values())
    assert len(set.union(*seen.values())) > 1


@pytest.mark.parametrize("software", ["vllm", "sglang"])
def test_a_problem_stays_on_one_rank_of_a_data_parallel_server(software, model_dir, tmp_path, expected):
    seen = defaultdict(set)
    metrics = "".join(f'vllm:num_requests_running{{engine="{rank}",model_name="tiny"}} 0.0\n' for rank in range(2))
    pages = {"/metrics": metrics.encode()} if software == "vllm" else {"/server_info": {"dp_size": 2}}

    def respond(request):
        if (problem := problem_of(request)) is not None:
            seen[problem].add(request.headers["X-Data-Parallel-Rank"])
        return (200, pages[request.path]) if request.path in pages else completions(request, software=software)

    with serve(respond) as url:
        assert build(model_dir, tmp_path, url, COUNT).rollouts.to_list() == expected
    assert {frozenset(ranks) for ranks in seen.values()} == {frozenset("0"), frozenset("1")}


@pytest.mark.parametrize("count", [1, COUNT])
def test_each_server_is_filled(count, model_dir, tmp_path):
    """No request is answered until each of the three servers has one. A lone problem's rollouts must spread."""
    arrived = [threading.Event() for _ in range(3)]

    def waiting(own):
        def respond(request):
            if problem_of(request) is not None:
                own.set()
                if not all(event.wait(10) for event in arrived):
                    return 503, {}
            return completions(request)

        return respond

    with servers(*map(waiting, arrived)) as urls:
        assert build(model_dir, tmp_path, urls, count, max_batch_size=1, max_retries=0).stats["rollouts"] == 5 * count


@pytest.mark.parametrize("death", [None, (503, {}), (400, {}), (404, {}), "hang"], ids=str)
def test_the_work_of_a_server_that_dies_moves_to_the_other(death, model_dir, tmp_path, expected):
    answers, lost = iter(range(8)), []

    def dying(request):
        if next(answers, None) is not None:
            return completions(request)
        lost.append(problem_of(request))
        return time.sleep(2) if death == "hang" else death

    with servers(dying, completions) as urls:
        options = {"request_timeout": 1} if death == "hang" else {"max_retries": 0}
        assert build(model_dir, tmp_path, urls, COUNT, max_batch_size=2, **options).rollouts.to_list() == expected
    assert 1 <= sum(problem is not None for problem in lost) <= 2


def test_a_server_that_comes_back_gets_work_again(model_dir, tmp_path, expected):
    faults, back = iter(range(4)), threading.Event()

    def restarting(request):
        if request.path == "/v1/completions" and next(faults, None) is not None:
            return None
        if problem_of(request) is not None:
            back.set()
        return completions(request)

    def slow(request):
        back.wait(0.1 * (problem_of(request) is not None))
        return completions(request)

    with servers(restarting, slow) as urls:
        assert build(model_dir, tmp_path, urls, COUNT, max_batch_size=1).rollouts.to_list() == expected
    assert back.is_set()


def test_the_run_stops_when_all_have_died_and_resumes_with_any(model_dir, tmp_path, expected):
    answers = iter(range(15))

    def dying(request):
        return completions(request) if next(answers, None) is not None else None

    with servers(dying, dying, completions) as urls:
        with pytest.raises(RunError, match="did not answer"):
            build(model_dir, tmp_path, urls[:2], COUNT, max_retries=1)
        assert build(model_dir, tmp_path, urls, COUNT).rollouts.to_list() == expected


def test_every_server_must_have_the_model(model_dir, tmp_path):
    with (
        servers(completions, lambda _: (200, {"data": [{"id": "large"}]})) as urls,
        pytest.raises(InputError, match=f"{urls[1]}/v1 has no model 'tiny'"),
    ):
        build(model_dir, tmp_path, urls)


@pytest.mark.parametrize("given", ["http://127.0.0.1:1", ["http://127.0.0.1:1", "http://127.0.0.1:2"]], ids=str)
def test_flags_and_recipes_take_one_address_or_several(given, tmp_path):
    addresses = [given] if isinstance(given, str) else given
    (tmp_path / "recipe.yaml").write_text(yaml.dump({"vllm_server_base_url": given}))
    for argv in (["--vllm_server_base_url", *addresses], ["--config", str(tmp_path / "recipe.yaml")]):
        (config,) = parse(make_parser("build", EngineConfig), argv)
        assert config.server_addresses == addresses
