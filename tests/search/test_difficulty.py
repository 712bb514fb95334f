import random

import pytest

from tests.search.trees import grow, node
from trl_search.search.difficulty import MCTSDifficulty, PassRate
from trl_search.search.tree import Tree


def run(strategy, outcome, chance=0.0, steps=6):
    """`outcome` gives the verdict of each rollout by number. Step 2 of rollout 0 is named 0b."""
    tree, starts = Tree(chance=chance), []
    while asked := strategy.ask(tree):
        for start in asked:
            number = len(tree.rollouts)
            starts.append(start)
            grow(tree, start, " ".join(f"{number}{letter}" for letter in "abcdef"[:steps]), outcome(number))
    return tree, starts


@pytest.mark.parametrize(("attempt", "kept"), [(1, False), (6, False), (7, True), (50, True), (None, True)])
def test_six_failures_decide_it(attempt, kept):
    for limit in (6, 50):
        strategy = MCTSDifficulty(limit)
        tree, _ = run(strategy, lambda number: "+" if number + 1 == attempt else "-")
        difficulty = strategy.difficulty(tree)
        assert (difficulty.iterations > 5) == kept
        assert len(tree.rollouts) == min(limit, attempt or limit)
    assert difficulty.iterations == (attempt or 51) - 1 and difficulty.solved == bool(attempt)


def test_the_least_visited_child_is_expanded():
    """The paper expands root, B, C, A, B2, C2. B and B2 are sampled in the same call as what follows them."""
    tree, starts = run(MCTSDifficulty(6, pick=lambda rng: 0), lambda number: "-")
    assert starts == [tree.root] * 3 + [node(tree, name) for name in ("0a", "1a", "2a")]


def test_a_finished_step_is_not_sampled_again():
    strategy = MCTSDifficulty(50)
    tree, _ = run(strategy, lambda number: "-", steps=1)
    assert len(tree.rollouts) == 3 and strategy.difficulty(tree).iterations == 50


@pytest.mark.parametrize(("rate", "share"), [(0.5, 0.0156), (0.2, 0.2621), (0.1, 0.5314)])
def test_the_kept_share_follows_the_success_rate(rate, share):
    rng, strategy = random.Random(0), MCTSDifficulty(6)
    found = [strategy.difficulty(run(strategy, lambda _: "+" if rng.random() < rate else "-")[0]) for _ in range(1500)]
    assert sum(not difficulty.solved for difficulty in found) / 1500 == pytest.approx(share, abs=0.03)


def test_cut_off_rollouts_are_not_failures():
    strategy = MCTSDifficulty(6)
    assert strategy.difficulty(run(strategy, lambda number: "~")[0]).iterations == 0
    difficulty = strategy.difficulty(run(strategy, lambda number: "~-?-~+"[number])[0])
    assert (difficulty.iterations, difficulty.solved) == (2, True)


@pytest.mark.parametrize("chance", [0.5, 0.25])
def test_guessing_does_not_make_a_problem_easy_but_knowing_does(chance):
    rng, strategy = random.Random(0), MCTSDifficulty(6)

    def solved_share(rate):
        trees = [run(strategy, lambda _: "+" if rng.random() < rate else "-", chance, 1)[0] for _ in range(400)]
        return sum(strategy.difficulty(tree).solved for tree in trees) / 400

    assert solved_share(chance) < 0.07 and solved_share(0.95) > 0.97


@pytest.mark.parametrize(("low", "high"), [(0, 0.2), (0.1, 0.9), (0.5, 1)])
def test_the_pass_rate_stops_when_certain_and_decides_as_the_full_count_does(low, high):
    rng, drawn = random.Random(0), 0
    for _ in range(100):
        outcomes = rng.choices("+-", [rate := rng.random(), 1 - rate], k=20)
        strategy = PassRate(20, low, high)
        tree, _ = run(strategy, outcomes.__getitem__, steps=1)
        assert strategy.keeps(tree) == (low <= outcomes.count("+") / 20 < high + (high == 1))
        drawn += len(tree.rollouts)
    assert drawn < 0.8 * 100 * 20


def test_pass_rates_that_keep_every_problem_still_measure_it():
    tree, _ = run(PassRate(20, 0, 1), lambda number: "+-"[number % 2], steps=1)
    assert (tree.root.wins, tree.root.losses) == (10, 10)
