import random

import pytest

from tests.search.trees import tree_of
from trl_search.search.queue import ProblemQueue, alpha_squared, no_curriculum
from trl_search.search.retry import Retry

TRIED = {0: 1.0, 1: 0.5, 2: 0.0, 3: 1.0}


def test_the_curriculum_moves_only_the_first_alpha_squared():
    queue = ProblemQueue(range(6))
    queue.update(1, TRIED)
    assert queue.order.tolist() == [2, 3, 4, 5, 1, 0]
    assert list(zip(queue.last, queue.win_rate, strict=True))[:3] == [(1, 1.0), (1, 0.5), (0, 0)]


def test_without_the_curriculum_all_tried_problems_move():
    queue = ProblemQueue(range(6))
    queue.update(1, TRIED, no_curriculum)
    assert queue.order.tolist() == [4, 5, 2, 1, 0, 3]


def test_alpha_squared_is_exact():
    assert (alpha_squared(100, 70), alpha_squared(10, 3)) == (49, 0)


@pytest.mark.parametrize("seed", range(5))
def test_the_order_is_always_sorted(seed):
    rng = random.Random(seed)
    queue = ProblemQueue(rng.sample(range(50), 50))
    for iteration in range(1, 20):
        queue.update(iteration, {problem: rng.choice([0, 0.5, 1]) for problem in rng.sample(range(50), 20)})
        assert queue.order.tolist() == sorted(
            range(50), key=lambda n: (queue.last[n], queue.win_rate[n], queue.ties[n])
        )


def test_a_retry_follows_only_a_failure_and_only_it_gets_the_hint():
    retry, always = Retry(rationalize=True), Retry(3, only_after_failure=False, rationalize=True)
    assert [len(retry.ask(tree_of(*paths))) for paths in ([], ["a+"], ["a-"], ["a-", "b-"])] == [1, 0, 1, 0]
    assert [len(always.ask(tree_of(*paths))) for paths in ([], ["a-", "b-", "c+"], ["a-", "b-", "c-"])] == [3, 0, 1]
    tries = [(retry, 0), (retry, 1), (always, 2), (always, 3), (Retry(), 1)]
    assert [strategy.steer(None, None, number).hint for strategy, number in tries] == [0, 1, 0, 1, 0]
