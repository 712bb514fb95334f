import asyncio
import itertools
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import pytest
import trl.rewards

from examples.unit_tests import passes_tests
from tests import tiny
from tests.builder.test_build import content
from tests.fakes import ScriptedEngine, builder, problems
from trl_search import SearchConfig, SearchRun, answer_reward
from trl_search.answers import symbolic
from trl_search.cli import main
from trl_search.errors import InputError, RunError

EVERY = {"strategy": "rejection", "stop_early": False}


def test_a_reward_gets_the_rows_columns_and_needs_no_reference(model_dir, tmp_path):
    def reward(prompts, completions, completion_ids, passed, **kwargs):
        assert content(prompts[0]).startswith("What") and tiny.tokenizer().decode(completion_ids[0]) == content(
            completions[0]
        )
        if passed[0] == "crash":
            raise KeyError("oops")
        return passed

    rows = [{"question": f"What is {n}?", "passed": value} for n, value in enumerate([1.0, 0.3, None, "crash"])]
    run = builder(model_dir, reward_func=reward).build(rows, SearchConfig(tmp_path, max_rollouts=1))
    assert list(run.rollouts["correct"]) == [True, False, None, None] and run.stats["ungraded"] == 2


def test_a_reward_that_always_raises_stops_the_run(model_dir, tmp_path):
    with pytest.raises(RunError, match="ZeroDivisionError"):
        builder(model_dir, reward_func=lambda **_: [1 / 0]).build(problems(100), SearchConfig(tmp_path))


@pytest.mark.parametrize("is_async", [False, True])
def test_rewards_run_side_by_side_while_the_engine_goes_on(is_async, model_dir, tmp_path):
    """None returns until all 24 have begun, which is more than the engine takes at once."""
    threads, tasks = threading.Barrier(24, timeout=20), asyncio.Barrier(24)

    def plain(**kwargs):
        return [threads.wait() * 0 + 1.0]

    async def coroutine(**kwargs):
        return [await asyncio.wait_for(tasks.wait(), 20) * 0 + 1.0]

    search = builder(model_dir, ScriptedEngine(batch_size=4), reward_func=coroutine if is_async else plain)
    assert search.build(problems(24), SearchConfig(tmp_path, max_rollouts=1)).stats["correct"] == 24


def test_a_reward_that_needs_the_main_thread_gets_it(model_dir, tmp_path):
    def reward(**kwargs):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        return [1.0]

    assert (
        builder(model_dir, reward_func=reward)
        .build(problems(3), SearchConfig(tmp_path, max_rollouts=3))
        .stats["correct"]
        == 9
    )


def test_a_rollout_is_right_if_every_reward_reaches_its_threshold(model_dir, tmp_path):
    rewards = [answer_reward, lambda completion_ids, **_: [len(completion_ids[0]) % 4]]
    config = SearchConfig(tmp_path, max_rollouts=20, reward_threshold=[1, 2], **EVERY)
    rows = builder(model_dir, reward_func=rewards).build(problems(2), config).rollouts
    assert {(row["scores"]["answer_reward"], row["scores"]["<lambda>"] >= 2) for row in rows} == {
        *itertools.product((0, 1), repeat=2)
    }
    assert all(
        row["correct"] == (row["scores"]["answer_reward"] == 1 and row["scores"]["<lambda>"] >= 2) for row in rows
    )
    assert all(row["reward"] == sum(row["scores"].values()) for row in rows)
    with pytest.raises(InputError, match="one for each of the 2 rewards"):
        builder(model_dir, reward_func=rewards).build(problems(2), SearchConfig(tmp_path, reward_threshold=[1, 2, 3]))


def test_the_command_line_takes_several_rewards(model_dir, tmp_path):
    run = builder(model_dir).build(problems(2), SearchConfig(tmp_path))
    rewards = ["trl_search.answer_reward", "tests.tiny.coin_reward"]
    main(["export", str(tmp_path), "--regrade", "--reward_func", *rewards, "--reward_threshold", "1", "0.5"])
    assert all(row["correct"] == all(row["scores"].values()) for row in run.rollouts) and any(run.rollouts["correct"])
    assert "- tests.tiny.coin_reward" in (tmp_path / "README.md").read_text()


def test_a_sum_of_rewards_needs_its_threshold_said(model_dir, tmp_path):
    def accuracy_and_format(**row):
        return [answer_reward(**row)[0] + 1]

    search = builder(model_dir, reward_func=accuracy_and_format)
    with pytest.raises(RunError, match="gave 2, so reaching the default `reward_threshold`"):
        search.build(problems(3), SearchConfig(tmp_path / "default"))
    run = search.build(problems(3), SearchConfig(tmp_path / "set", reward_threshold=2))
    assert run.stats["solved"] == 3 and {row["reward"] for row in run.rollouts if row["correct"]} == {2}


@pytest.mark.parametrize("template", [tiny.CHATML, None], ids=["chat", "base"])
def test_trls_own_rewards_work_on_any_file(template, model_dir, tmp_path):
    references = {"2": 2, "0.5": r"\dfrac{1}{2}", "18": "She has 3 * 6 = 18 eggs, in 2 boxes.\n#### 18"}
    rows = [{"question": f"Say <{given}>", "answer": answer} for given, answer in references.items()]
    rows.append({"question": "Say <2> again", "answer": "3", "solution": "A note that ends in 2"})
    engine = ScriptedEngine(
        lambda *texts: rf"$\boxed{{{''.join(texts[:2]).partition('Say <')[2].partition('>')[0]}}}$",
        tiny.tokenizer(template),
    )
    rewards = [
        "trl.rewards.accuracy_reward",
        trl.rewards.think_format_reward,
        trl.rewards.get_soft_overlong_punishment(99, 9),
    ]
    config = SearchConfig(tmp_path, max_rollouts=1, reward_threshold=[1, 0, 0])
    assert list(builder(model_dir, engine, reward_func=rewards).build(rows, config).rollouts["correct"]) == [
        True
    ] * 3 + [False]


def test_a_reward_gets_the_reference_as_solution_too(model_dir, tmp_path):
    run = builder(model_dir, reward_func=lambda solution, **_: [solution == ["0"]]).build(
        problems(2), SearchConfig(tmp_path, max_rollouts=1)
    )
    assert list(run.rollouts["correct"]) == [True, False]


def spin():
    while True:
        pass


FAULTS = {"exits": sys.exit, "waits": threading.Event().wait, "spins": spin, "returns nonsense": lambda: 1.0}


@pytest.mark.parametrize("where", ["thread", "main thread"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_reward_that_misbehaves_costs_one_rollout_its_verdict(fault, where, model_dir, tmp_path):
    def reward(answer, **_):
        if where == "main thread":
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
        return FAULTS[fault]() if answer == ["2"] else [1.0]

    config = SearchConfig(tmp_path, max_rollouts=1, reward_timeout=1, reward_workers=1)
    assert list(builder(model_dir, reward_func=reward).build(problems(3), config).rollouts["correct"]) == [
        True,
        None,
        True,
    ]


@pytest.mark.parametrize("fault", [sys.exit, asyncio.Event().wait], ids=["exits", "waits"])
def test_so_does_an_async_one(fault, model_dir, tmp_path):
    async def reward(answer, **_):
        return await fault() if answer == ["2"] else [1.0]

    config = SearchConfig(tmp_path, max_rollouts=1, reward_timeout=1)
    assert list(builder(model_dir, reward_func=reward).build(problems(3), config).rollouts["correct"]) == [
        True,
        None,
        True,
    ]


def test_an_interrupt_ends_the_process_while_a_reward_hangs():
    script = """
import signal, time
from trl_search.rewards.calls import Calls
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
future = Calls(1).on_a_thread(lambda: (print(flush=True), time.sleep(600)), 600)
future.result()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        job.stdout.readline()
        time.sleep(0.2)
        job.send_signal(signal.SIGINT)
        assert job.wait(30) != 0


class Service:
    """Answers the first so many calls, and is then down."""

    def __init__(self, calls):
        self.left = calls

    def __call__(self, **row):
        self.left -= 1
        if self.left < 0:
            raise ConnectionError("the grader is down")
        return answer_reward(**row)


@pytest.mark.parametrize(("count", "calls"), [(1, 0), (40, 250), (26, 255)], ids=["small run", "midway", "at the end"])
def test_a_reward_that_keeps_failing_stops_the_run_with_its_error_and_nothing_is_lost(
    count, calls, model_dir, tmp_path
):
    config, first, second = SearchConfig(tmp_path, max_rollouts=10, **EVERY), ScriptedEngine(), ScriptedEngine()
    with pytest.raises(RunError, match="The reward Service .*the grader is down"):
        builder(model_dir, first, reward_func=Service(calls)).build(problems(count), config)
    logged = SearchRun(tmp_path).export().stats
    assert logged["ungraded"] > 0 and "easier problems" not in str(SearchRun(tmp_path))

    run = builder(model_dir, second, reward_func=Service(10**6)).build(problems(count), config)
    assert (run.stats["rollouts"], run.stats["ungraded"]) == (10 * count, 0) and logged["rollouts"] + len(
        second.requests
    ) == 10 * count


def test_rows_that_a_reward_cannot_handle_do_not_stop_a_run_or_its_resuming(model_dir, tmp_path):
    def reward(answer, **row):
        return [1 / (int(answer[0]) < 10)]

    for _ in range(2):
        run = builder(model_dir, reward_func=reward).build(
            problems(8), SearchConfig(tmp_path, max_rollouts=20, **EVERY)
        )
        assert (run.stats["correct"], run.stats["ungraded"]) == (100, 60)


def test_a_reward_that_never_worked_may_be_mended_without_a_regrade(model_dir, tmp_path):
    with pytest.raises(RunError, match="KeyError"):
        builder(model_dir, reward_func=[answer_reward, tiny.coin_reward, lambda **row: row["tests"]]).build(
            problems(2), SearchConfig(tmp_path, max_rollouts=3)
        )
    run = builder(model_dir, engine := ScriptedEngine()).build(problems(2), SearchConfig(tmp_path, max_rollouts=3))
    assert not engine.requests and run.stats["ungraded"] == 0 < run.stats["correct"]


@pytest.mark.parametrize("calls", [1, 20, 28])
def test_a_regrade_that_begins_to_fail_leaves_the_old_grading(calls, model_dir, tmp_path):
    run = builder(model_dir).build(problems(3), SearchConfig(tmp_path, max_rollouts=10, reward_workers=1, **EVERY))
    before = run.rollouts.to_list()
    with pytest.raises(RunError, match="the grader is down.*Nothing changed"):
        run.regrade(Service(calls))
    assert run.export().rollouts.to_list() == before and len(list(run.record.folder.glob("grading-*"))) == 1


def test_the_example_that_runs_unit_tests(model_dir, tmp_path):
    bodies = {
        "right": "return 2 * n",
        "wrong": "return n",
        "endless": "while True: pass",
        "sly": "raise SystemExit(0)",
    }
    rows = [{"question": name, "tests": "assert double(2) == 4"} for name in bodies]
    engine = ScriptedEngine(
        lambda prompt, *_: f"```python\ndef double(n):\n    {bodies[prompt.split()[1].partition('<')[0]]}\n```"
    )
    run = builder(model_dir, engine, reward_func=partial(passes_tests, seconds=3)).build(
        rows, SearchConfig(tmp_path, max_rollouts=1)
    )
    assert list(run.rollouts["correct"]) == [True, False, False, False]


def test_the_checker_leaves_the_loops_thread_only_for_algebra(model_dir, tmp_path, monkeypatch):
    threads = []
    monkeypatch.setattr(symbolic._pool, "compare", lambda *_: not threads.append(threading.current_thread()))
    rows = [{"question": "Expand it.", "answer": "z^2 + 14z"}, {"question": "Say it.", "answer": "z(z + 14)"}]
    engine = ScriptedEngine(lambda *_: r"\boxed{z(z + 14)}")
    assert builder(model_dir, engine).build(rows, SearchConfig(tmp_path, max_rollouts=1)).stats["correct"] == 2
    assert len(threads) == 1 and threads[0] is not threading.current_thread()
