import re
from collections import Counter

import pytest

from tests.fakes import ScriptedEngine, builder, problems
from tests.search.trees import grow, node, tree_of
from trl_search import SearchConfig, SearchRun, answer_reward
from trl_search.search.adaptive import Adaptive
from trl_search.search.tree import Arrival, Rollout, Step, Tree, Verdict

SEARCH, BOX = Adaptive(), r"\boxed{7}"


def tree_with_arrivals(*paths):
    """A step such as "hit" works out the answer, and one such as "hit/ab" does so without the numbers a and b."""

    def arrival(text):
        name, _, unused = text.split()[-1].partition("/")
        return Arrival("7", set(unused)) if name.startswith("hit") else None

    tree = Tree(arrival=arrival)
    for path in paths:
        grow(tree, tree.root, path[:-1], path[-1])
    return tree


def test_a_lost_answer_is_ended_once_at_its_first_arrival_and_costs_no_rollout():
    tree = tree_with_arrivals("A hit1 hit2 end-", "B hit3 end+", "C end-", "D hit4~")
    lost, search = node(tree, "A", "hit1"), Adaptive(max_rollouts=5)
    assert search.ask(tree) == [lost, tree.root]
    assert search.steer(tree, lost, 4).ending(lost.text()) == "\n" + BOX
    grow(tree, lost, "end", "?")
    assert search.ask(tree) == [tree.root]


@pytest.mark.parametrize(
    ("solution", "ending"),
    [("A\nhit\n", BOX), ("A\n\nhit\n", "\n" + BOX), ("A\n\nhit\n\n", BOX), ("A\nB\n", None)],
)
def test_the_last_line_is_spaced_like_the_others(solution, ending):
    tree = tree_with_arrivals()
    assert SEARCH.steer(tree, tree.root, 0).ending(solution) == ending


def test_an_arrival_may_leave_out_only_numbers_that_a_right_solution_did_without():
    tree = tree_with_arrivals("A hit/a end-", "B hit/ab end-")
    assert SEARCH.ask(tree) == [tree.root] * 2
    grow(tree, tree.root, "C hit/ab hit/a end", "+")
    assert set(SEARCH.ask(tree)) == {node(tree, "A", "hit/a"), tree.root}
    ending = SEARCH.steer(tree, tree.root, 3).ending
    assert ending("D hit/a\n") and not ending("D hit/b\n")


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


def test_the_limit_follows_the_arrivals_and_all_steering_is_lifted_when_only_pairs_are_missing():
    tree = tree_with_arrivals("A hit1 more more more end+", "B hit2 more more end-", "C more more more more end-")
    assert SEARCH.steer(tree, tree.root, 3).length_limit == 40
    assert Adaptive(rescue=False).steer(tree, tree.root, 3).length_limit == 120
    lifted = Adaptive(enough=(1, 9)).steer(tree, tree.root, 3)
    assert (lifted.length_limit, lifted.ending) == (None, None)


def test_short_failures_do_not_keep_a_long_solution_from_being_found():
    tree, search = tree_of("no-", "never-"), Adaptive(max_rollouts=200)
    while search.ask(tree) and (limit := search.steer(tree, tree.root, 0).length_limit) < 100:
        tree.add(Rollout(len(tree.rollouts), None, 0, [Step(str(limit), [0] * limit)], Verdict.TRUNCATED))
    assert [leaf.length for leaf in tree.leaves.values()] == [10, 10, 20, 40, 80]


def overthinker(prompt, prefix, rng, right=0.0):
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


@pytest.mark.parametrize("watches", [True, False])
def test_a_build_ends_at_the_answer_gives_up_loops_and_resumes_without_sampling(watches, model_dir, tmp_path):
    plain = build(model_dir, tmp_path / "plain", ScriptedEngine(overthinker), rescue=False)
    run = build(model_dir, tmp_path / "run", engine := ScriptedEngine(overthinker, watches=watches))
    assert (plain.stats["solved"], run.stats["solved"], len(engine.requests)) == (0, 8, 8 * 12)
    assert 0 < run.stats["abandoned"] <= run.stats["truncated"]
    assert all(text.endswith(f"= {n}.\n\n\\boxed{{{n}}}") for n, text in solutions(run))
    assert any("more than that" in text for text in run.rollouts["text"]) != watches

    rollouts, again = run.rollouts.to_list(), ScriptedEngine(overthinker)
    build(model_dir, run.path, again)
    assert not again.requests and SearchRun(run.path).rollouts.to_list() == rollouts


@pytest.mark.parametrize("watches", [True, False])
def test_a_run_goes_on_under_a_higher_limit_which_has_other_turns(watches, model_dir, tmp_path):
    def right_rollouts(limit):
        engine = ScriptedEngine(overthinker, watches=watches)
        run = build(model_dir, tmp_path, engine, max_completion_length=limit)
        assert not run.stats["unfinished"] and len(set(solutions(run))) == len(run.sft)
        return Counter(row["text"] for row in run.rollouts if row["correct"]), len(engine.requests)

    (before, _), (after, _) = right_rollouts(200), right_rollouts(1024)
    assert before and before <= after
    assert right_rollouts(1024) == (after, 0)


def test_pairs_come_from_rollouts_that_run_to_their_end(model_dir, tmp_path):
    run = build(model_dir, tmp_path, ScriptedEngine(overthinker), stop_early=True, max_solutions=2, max_pairs=9)
    assert any(re.search(r"= \d+\.\n\n$", row["prefix"]) and "####" in str(row["rejected"]) for row in run.dpo)


@pytest.mark.parametrize(
    ("instruction", "boxed"), [("End with #### and the answer.", False), (r"用 \boxed{} 作答。", True)]
)
def test_a_box_is_written_only_where_one_is_asked_for(instruction, boxed, model_dir, tmp_path):
    engine = ScriptedEngine(lambda *args: overthinker(*args, right=0.4))
    found = solutions(build(model_dir, tmp_path, engine, instruction=instruction))
    assert {"boxed" in text for _, text in found} == {boxed}


def test_rollouts_are_left_alone_once_the_reward_refuses_the_last_line(model_dir, tmp_path):
    def strict(completions, **row):
        return answer_reward(completions=completions, **row) if "####" in str(completions) else [0.0]

    engine = ScriptedEngine(lambda *args: overthinker(*args, right=1))
    run = build(model_dir, tmp_path, engine, strict)
    assert run.stats["solved"] == 8 and sum("boxed" in text for text in run.rollouts["text"]) <= 8 * 4


@pytest.mark.parametrize("limit", range(40, 100, 6))
def test_the_last_line_keeps_within_the_length_limit_and_counts_in_the_longest_row(limit, model_dir, tmp_path):
    engine = ScriptedEngine(overthinker)
    run = build(model_dir, tmp_path, engine, max_completion_length=limit, max_rollouts=2)
    trees = [tree for _, tree, _ in run.record.trees(run.record.read_settings())]
    assert max(leaf.length for tree in trees for leaf in tree.leaves.values()) <= limit
    rows = [tree.rollouts[0].prompt_tokens + leaf.length for tree in trees for leaf in tree.solutions]
    assert run.stats["longest_row_tokens"] >= max(rows, default=0)
