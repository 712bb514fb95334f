import random

import pytest

from tests.search.trees import grow, node, tree_of
from trl_search.search.fastmcts import FastMCTS
from trl_search.search.pairs import pick_pairs
from trl_search.search.rejection import Rejection
from trl_search.search.solutions import pick_solutions
from trl_search.search.tree import Node, Step, Tree, Verdict


@pytest.mark.parametrize(
    ("dynamic", "priorities", "pick"), [(True, [1.2131, 1.1692, 0.9464], "A"), (False, [1.7594, 1.8384, 1.8927], "C")]
)
def test_dynamic_exploration(dynamic, priorities, pick):
    tree, search = tree_of("A a+", "A b+", "A c-", "B d+", "B e-", "C f-"), FastMCTS(dynamic_exploration=dynamic)
    assert [search.priority(node(tree, name)) for name in "ABC"] == pytest.approx(priorities, abs=1e-4)
    assert search.select(tree.root) is node(tree, pick)


@pytest.mark.parametrize(
    ("wins", "visits", "stays"),
    [(1, 5, 1), (1, 10, 1), (4, 5, 1), (9, 10, 1), (0, 5, 0), (5, 5, 0), (1, 4, 0), (3, 4, 0), (1, 1, 0)],
)
def test_adaptive_stay(wins, visits, stays):
    scored = Node(Step("", ()), wins=wins, visits=visits)
    assert FastMCTS().stays_at(scored) == stays
    assert not FastMCTS(adaptive_stay=False).stays_at(scored)


def test_two_iterations_keep_every_step():
    tree, search = Tree(), FastMCTS()
    for start, name, outcome in zip(search.ask(tree), "ABC", "+--", strict=True):
        grow(tree, start, f"{name} {name}1 {name}2", outcome)
    assert search.ask(tree) == [node(tree, "A")] * 2
    grow(tree, node(tree, "A"), "D D1", "+")
    grow(tree, node(tree, "A"), "E E1", "-")
    assert (node(tree, "A").wins, node(tree, "A").visits, tree.root.wins, tree.root.visits) == (2, 3, 2, 5)
    assert len({step for leaf in tree.leaves.values() for step in leaf.path()}) == 13
    assert sum(rollout.generated_tokens for rollout in tree.rollouts.values()) == 130
    assert len(tree.solutions) == 2


def test_pairs_are_siblings_and_spread_over_rejected_nodes():
    tree = tree_of("A A1 x+", "A A2 y-", "A A3 z+", "B p-", "B q-", "B r-", "C s-")
    pairs = [(pair.prefix, pair.good.step.text, pair.bad.step.text, pair.is_step_pair) for pair in pick_pairs(tree, 9)]
    assert sorted(pairs) == [
        ("", "A ", "B ", True),
        ("", "A ", "C ", False),
        ("A ", "A1 ", "A2 ", False),
        ("A ", "A3 ", "A2 ", False),
    ]
    assert {pair.bad.step.text for pair in pick_pairs(tree, 3)} == {"A2 ", "B ", "C "}


@pytest.mark.parametrize("outcomes", ["++", "--", "+~", "+?"])
def test_a_pair_needs_a_right_and_a_wrong_rollout(outcomes):
    assert pick_pairs(tree_of(f"A a{outcomes[0]}", f"B b{outcomes[1]}"), 5) == []


def test_a_cut_off_rollout_is_no_evidence_against_a_step():
    (pair,) = pick_pairs(tree_of("A a+", "B b~", "B c-"), 5)
    assert not pair.is_step_pair and pair.rejected.text() == "B c "


def test_near_copies_are_not_distinct_and_picks_spread_over_branches():
    tree = tree_of("A B C x+", "A B C y+", "A p q r+", "D E F G+")
    assert [leaf.text() for leaf in tree.solutions] == ["A B C x ", "A p q r ", "D E F G "]
    assert [leaf.text() for leaf in pick_solutions(tree, 2)] == ["A B C x ", "D E F G "]


def test_searches_stop_at_their_caps():
    tree = tree_of("A a+", "B b+", "C c-")
    assert FastMCTS(enough=(2, 2)).ask(tree) == [] and FastMCTS(max_rollouts=3).ask(tree) == []
    assert len(FastMCTS(enough=(3, 2)).ask(tree)) == len(FastMCTS(enough=(2, 3)).ask(tree)) == 2
    assert [len(Rejection(8, cap).ask(tree)) for cap in (None, 2, 3)] == [5, 0, 1]


@pytest.mark.parametrize("seed", range(30))
def test_random_searches_keep_their_invariants(seed):
    rng, tree, search = random.Random(seed), Tree(), FastMCTS()
    while starts := search.ask(tree):
        for start in starts:
            assert not start.finished
            grow(tree, start, " ".join(rng.choices("abcd", k=rng.randint(1, 4))), rng.choice("++---~?"))
    assert tree.root.visits == len(tree.rollouts) == 33
    for step in {step for leaf in tree.leaves.values() for step in leaf.path() if not step.finished}:
        for count in ("visits", "wins", "losses"):
            assert getattr(step, count) == sum(getattr(child, count) for child in step.children.values())
    texts = {
        verdict: {tree.leaves[n].text() for n, each in tree.rollouts.items() if each.verdict is verdict}
        for verdict in Verdict
    }
    siblings = [fork.children.values() for fork in tree.forks]
    pairs = [
        (good, bad) for each in siblings for good in each for bad in each if good.wins and bad.losses and not bad.wins
    ]
    assert tree.pair_count == len(pairs)
    for pair in pick_pairs(tree, 50):
        assert (
            pair.chosen.text() in texts[Verdict.RIGHT]
            and pair.rejected.text() in texts[Verdict.WRONG]
            and pair.chosen.text() != pair.rejected.text()
        )
        assert pair.chosen.text().startswith(pair.prefix + pair.good.step.text)
        assert pair.rejected.text().startswith(pair.prefix + pair.bad.step.text)
