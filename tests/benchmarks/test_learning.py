"""The learning benchmark's task, meter and score, and every entry for a few steps."""

import math
import random
from argparse import Namespace
from collections import Counter
from copy import deepcopy
from itertools import islice

import pytest
import torch
from peft import LoraConfig, get_peft_model

from benchmarks.learning import compete, pool, tables
from benchmarks.learning.clock import __main__ as clock
from benchmarks.learning.clock.task import OPTIONS, POOLS, Walk
from benchmarks.learning.costs import Point, cost_to_reach, geometric_mean
from benchmarks.learning.meter import Meter
from benchmarks.learning.trial import read_rows
from tests import tiny
from trl_search import check_answer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its model has seen four problems with the answer 0 and four with 1, and guesses between those."""
    path, tokenizer, rng = tmp_path_factory.mktemp("clock"), clock.make_tokenizer(), random.Random(0)
    walks = [Walk(start, (1, 49 - start + start % 2)) for start in range(3, 11)]
    texts = (f"{rng.choice(walks).question}?#### {rng.randrange(2)}<end>" for _ in range(10**6))
    torch.manual_seed(0)
    model = clock.pretrain(tokenizer, texts, Namespace(width=16, layers=1, steps=120, rate=0.02))
    tiny.save(path / "model", model, tokenizer)
    for part in ("train", "test"):
        clock.write_problems(path / f"few-{part}.jsonl", walks)
    return path


def test_the_corpus_is_sound_at_the_stated_rate_and_fits_the_limit():
    rng, tokenizer, walk = random.Random(0), clock.make_tokenizer(), Walk(7, (3, 20, 41, 8, 15, 30))
    solutions = [walk.corpus_solution(rng) for _ in range(4000)]
    assert sum(map(walk.is_sound, solutions)) / 4000 == pytest.approx(walk.pass_rate, abs=0.02)
    assert check_answer(walk.true_solution(), "24") and Walk.read(walk.question) == walk
    longest = max(solutions, key=len)
    assert tokenizer.decode(ids := tokenizer.encode(longest)) == longest
    assert len(ids) < OPTIONS["max_completion_length"]


def test_no_problem_is_in_two_pools_or_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(clock, "SIZES", {"train": 200, "test": 100})
    clock.write_pools(tmp_path, clock.new_walks(random.Random(0)))
    questions = Counter(row["problem"] for path in tmp_path.iterdir() for row in read_rows(path))
    assert len(questions) == 300 * len(POOLS)
    assert all(Walk.read(row["problem"]).pass_rate <= 0.1 for row in read_rows(tmp_path / "hard-test.jsonl"))


def test_the_meter_counts_gradients_and_copies_of_a_model_but_not_a_pause():
    model, ids = tiny.model(), torch.ones(2, 5, dtype=torch.long)
    with Meter(parameters=100) as meter:
        model(ids)
        with torch.no_grad():
            deepcopy(model)(ids)
        with meter.paused():
            model(ids)
    model(ids)
    assert meter.flops == 100 * 10 * (6 + 2)


def test_the_meter_counts_no_gradient_for_frozen_weights():
    model = get_peft_model(tiny.model(), LoraConfig())
    with Meter(parameters=100) as meter:
        model(torch.ones(2, 5, dtype=torch.long))
    assert meter.flops == 100 * 10 * 4


def test_a_pool_from_files_has_a_problem_and_its_copy_on_one_side(tmp_path):
    walks = list(islice(clock.new_walks(random.Random(0)), 60))
    clock.write_problems(tmp_path / "one.jsonl", walks[:40])
    clock.write_problems(tmp_path / "two.jsonl", walks[20:])
    pool.main([str(tmp_path / "out"), "both", str(tmp_path / "one.jsonl"), str(tmp_path / "two.jsonl")])
    parts = [read_rows(tmp_path / "out" / f"both-{part}.jsonl") for part in pool.PARTS]
    assert all(parts)
    assert sorted(row["problem"] for rows in parts for row in rows) == sorted(walk.question for walk in walks)


def test_the_cost_is_at_the_first_crossing_and_infinite_without_one():
    curve = [Point(0, 0, 0.2), Point(10, 1, 0.4), Point(30, 2, 0.8), Point(40, 3, 0.5), Point(50, 4, 0.9)]
    assert cost_to_reach(0.6, curve, "flops") == pytest.approx(20)
    assert cost_to_reach(0.95, curve, "seconds") == math.inf


def test_a_ratio_has_the_interval_of_a_t_test_on_logarithms():
    assert geometric_mean([1, math.e**2]) == pytest.approx([math.e, math.exp(1 - 12.706), math.exp(1 + 12.706)], 1e-3)


def test_a_run_that_never_arrives_is_reported_and_left_out_of_the_ratio():
    def run(flops, accuracy):
        return [Point(0, 0, 0.0), Point(flops, flops, accuracy)]

    table = tables.costs({"first": [run(8, 0.5), run(8, 0.5)], "other": [run(4, 0.5), run(9, 0.1)]}, goal=0.5)
    assert table.splitlines()[-1] == "| `other` | 1 of 2 | 30.0% | 4 | 0.50 | 4 | 0.50 |"


def test_endings_are_compared_seed_by_seed():
    def run(flops, accuracy):
        return [Point(0, 0, 0.1), Point(flops, 1, accuracy, cut_off=0.02)]

    table = tables.endings({"first": [run(8, 0.2), run(6, 0.4)], "other": [run(4, 0.3), run(3, 0.5)]})
    cells = table.splitlines()[-1].strip("| ").split(" | ")
    assert cells[1:5] == ["30.0%, 50.0%", "30.00 (-97.06 to 157.06)", "10.00 (10.00 to 10.00)", "2.0%"]
    assert cells[-1] == "0.50 (0.50 to 0.50)"


@pytest.mark.parametrize(
    "entry",
    [
        "rejection:rate=0.001,tokens=100,rows=oracle",
        "rejection:rate=0.001,tokens=100,rows=shortest",
        "improve:sft=1,dpo=1,tokens=400,rounds=2",
        "adastar:rate=0.001,initial_steps=1",
        "stock_grpo:rate=0.001,prompts=2",
        "grpo:rate=0.001,prompts=2,choose_prompts=true",
        "rejection:rate=0.001,tokens=100 --use_peft",
        "improve:sft=1,dpo=1,tokens=400,rounds=2 --use_peft",
        "adastar:rate=0.001,initial_steps=1 --use_peft",
        "grpo:rate=0.001,prompts=2 --use_peft",
    ],
)
def test_an_entry_spends_flops_and_is_not_run_twice(entry, folder, monkeypatch):
    entry, *flags = entry.split()
    args = compete.parse_arguments([str(folder), "few", entry, "--most_flops", "1", *flags])
    start, point = compete.curve(args, entry, seed=0)
    assert start.flops == 0 < point.flops and point.seconds > 0
    monkeypatch.delattr(compete, "_run")
    assert compete.curve(args, entry, seed=0) == [start, point]
