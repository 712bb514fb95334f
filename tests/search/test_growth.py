"""A problem's work grows in proportion to its rollouts. It is counted in lines run and bytes held, and not timed."""

import random
import sys
import tracemalloc

import pytest

from trl_search.search.difficulty import MCTSDifficulty, PassRate
from trl_search.search.distinct import DistinctSolutions
from trl_search.search.fastmcts import FastMCTS
from trl_search.search.pairs import pick_pairs
from trl_search.search.rejection import Rejection
from trl_search.search.solutions import pick_solutions
from trl_search.search.tree import Rollout, Step, Tree, Verdict

SEARCHES = {
    "fastmcts": (lambda count: FastMCTS(count, enough=(1, 10**9)), 0.1),
    "rejection": (Rejection, 0.5),
    "mcts": (MCTSDifficulty, 0),
    "pass_rate": (lambda count: PassRate(count, 0, 0.2), 0.19),
}


def search_and_export(strategy, rate):
    rng, tree = random.Random(0), Tree()
    while starts := strategy.ask(tree):
        for start in starts:
            strategy.steer(tree, start, len(tree.rollouts))
            steps = [Step(str(rng.random()), list(rng.randbytes(3))) for _ in range(2)]
            verdict = Verdict.RIGHT if rng.random() < rate else Verdict.WRONG
            tree.add(Rollout(len(tree.rollouts), start.origin, start.depth, steps, verdict))
    pick_pairs(tree, 5), pick_solutions(tree, len(tree.solutions) // 2)
    return len(tree.rollouts)


def cost_a_rollout(strategy, rate):
    lines = 0

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    tracemalloc.start()
    sys.settrace(count)
    try:
        rollouts = search_and_export(strategy, rate)
        return lines / rollouts, tracemalloc.get_traced_memory()[1] / rollouts
    finally:
        sys.settrace(None)
        tracemalloc.stop()


@pytest.mark.parametrize("name", SEARCHES)
def test_sixteen_times_the_rollouts_cost_about_as_much_each(name):
    make, rate = SEARCHES[name]
    few, many = (cost_a_rollout(make(count), rate) for count in (256, 4096))
    assert many[0] < 2 * few[0] and many[1] < 2 * few[1]


def test_a_near_copy_is_found_among_thousands_of_solutions():
    rng, distinct = random.Random(0), DistinctSolutions()
    solutions = [list(rng.randbytes(100)) for _ in range(2000)]
    assert all(map(distinct.add, solutions))
    assert not any(distinct.add(solution[:75] + list(rng.randbytes(25))) for solution in solutions[::10])
