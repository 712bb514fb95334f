from collections import Counter

import pytest

from tests.fakes import ScriptedEngine, builder, problems
from tests.search.trees import grow, tree_of
from trl_search import SearchConfig, SearchRun
from trl_search.search.adaptive import Adaptive
from trl_search.search.tree import Rollout, Step, Tree, Verdict


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"stop_early": False}, [2, 2, 4, 8, 4]),
        ({}, [2, 2, 4, 5, 5, 2]),
        ({"stop_early": False, "max_completion_length": 512}, [4, 4, 8, 4]),
        ({"max_completion_length": 128}, [5, 5, 5, 5]),
    ],
)
def test_turns_start_as_wide_as_is_safe_and_double_up_to_the_solutions_that_are_missing(options, expected):
    tree, turns = Tree(), []
    search = SearchConfig("unused", strategy="adaptive", max_rollouts=20, **options).make_strategy()
    while starts := search.ask(tree):
        turns.append(len(starts))
        for start in starts:
            grow(tree, start, "no", "-")
    assert turns == expected


def test_the_limit_is_twice_the_median_length_until_only_pairs_are_missing():
    tree = tree_of("A more end+", "B more more end-", "C more more more more more end-")
    assert Adaptive().steer(tree, tree.root, 3).length_limit == 80
    assert Adaptive(enough=(1, 9)).steer(tree, tree.root, 3).length_limit is None


def test_short_failures_do_not_keep_a_long_solution_from_being_found():
    tree, search = tree_of("no-", "never-"), Adaptive(max_rollouts=200)
    while search.ask(tree) and (limit := search.steer(tree, tree.root, 0).length_limit) < 100:
        tree.add(Rollout(len(tree.rollouts), None, 0, [Step(str(limit), [0] * limit)], Verdict.TRUNCATED))
    assert [leaf.length for leaf in tree.leaves.values()] == [10, 10, 20, 40, 80]


def overthinker(prompt, prefix, rng, right=0.5):
    """Works the answer out, and then loses it, unless it is `right`. Now and then it loops."""
    n = int(prompt.split("What is ")[1].split()[0])
    filler = " ".join(rng.choices("add keep move list take split".split(), k=12))
    if rng.random() < 0.2:
        return "Let me check that once more.\n\n" * 99
    answer = 2 * n if rng.random() < right else 4 * n
    return f"We {filler}.\n\nSo in the end we get {n} + {n} = {2 * n}.\n\nOr is it more than that?\n\n#### {answer}"


def build(model_dir, folder, engine, reward_func=None, **options):
    options = {"max_rollouts": 12, "max_completion_length": 600, "stop_early": False} | options
    config = SearchConfig(folder, strategy="adaptive", **options)
    return builder(model_dir, engine, reward_func=reward_func).build(problems(8, start=3), config)


def solutions(run):
    return [(2 * int(row["prompt"][0]["content"].split()[2]), row["completion"][0]["content"]) for row in run.sft]


def test_a_build_gives_up_loops_keeps_only_what_the_model_wrote_and_resumes_without_sampling(model_dir, tmp_path):
    run = build(model_dir, tmp_path, engine := ScriptedEngine(overthinker))
    assert (run.stats["solved"], len(engine.requests)) == (8, 8 * 12)
    assert 0 < run.stats["abandoned"] <= run.stats["truncated"]
    assert all(text.endswith(f"Or is it more than that?\n\n#### {n}") for n, text in solutions(run))

    rollouts, again = run.rollouts.to_list(), ScriptedEngine(overthinker)
    build(model_dir, run.path, again)
    assert not again.requests and SearchRun(run.path).rollouts.to_list() == rollouts


def test_a_run_goes_on_under_a_higher_limit_which_has_other_turns(model_dir, tmp_path):
    def right_rollouts(limit):
        engine = ScriptedEngine(overthinker)
        run = build(model_dir, tmp_path, engine, max_completion_length=limit)
        assert not run.stats["unfinished"] and len(set(solutions(run))) == len(run.sft)
        return Counter(row["text"] for row in run.rollouts if row["correct"]), len(engine.requests)

    (before, _), (after, _) = right_rollouts(200), right_rollouts(1024)
    assert before and before <= after
    assert right_rollouts(1024) == (after, 0)
