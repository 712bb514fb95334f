import pytest

from tests.fakes import ScriptedEngine, builder, problems
from tests.search.trees import grow, node, tree_of
from trl_search import SearchConfig, SearchRun
from trl_search.answers.check import works_out
from trl_search.search.adaptive import Adaptive, closing_words
from trl_search.search.tree import Rollout, Step, Tree, Verdict


def tree_with_arrivals(*paths):
    """A step whose name begins with "hit" works out the answer."""
    tree = Tree(works_out=lambda step: step.startswith("hit"))
    for path in paths:
        grow(tree, tree.root, path[:-1], path[-1])
    return tree


@pytest.mark.parametrize(
    ("step", "answer", "expected"),
    [
        ("So they have 42 + 17 = 59 pears.\nNext we double it.", "59", True),
        (r"$x = \frac{1}{2}$", "0.5", True),
        ("一共有 42 + 17 = 59 个。", "59", True),
        ("42 + 17 = 59, and 59 * 2 = 118.", "59", False),
        ("They have 59 pears.", "59", False),
        ("2. Then we add them.", "2", False),
        ("Alyssa's pears = 42", "42", False),
        ("Is 42 + 17 = 59?", "59", False),
        ("x = B", "B", False),
        ("x = 59", None, False),
    ],
)
def test_only_a_new_result_of_an_equation_is_an_arrival(step, answer, expected):
    assert works_out(step, answer, "Alyssa has 42 pears and Nancy 17. How many in all?") is expected


def test_a_lost_answer_is_concluded_from_its_first_arrival_at_most_twice():
    tree, search = tree_with_arrivals("A hit1 hit2 end-", "B hit3 end+", "C end-", "D hit4~"), Adaptive()
    lost = node(tree, "A", "hit1")
    for _ in range(2):
        assert search.ask(tree) == [lost, tree.root, tree.root]
        assert search.steer(tree, lost, 0).length_limit == 30
        grow(tree, lost, "again", "-")
    assert search.ask(tree) == [tree.root] * 2


def test_the_limit_follows_the_arrivals_and_is_lifted_when_only_pairs_are_missing():
    tree = tree_with_arrivals("A hit1 more more more end+", "B hit2 more more end-", "C more more more more end-")
    assert Adaptive().steer(tree, tree.root, 3).length_limit == 30
    assert Adaptive(rescue=False).steer(tree, tree.root, 3).length_limit == 90
    assert Adaptive(enough=(1, 9)).steer(tree, tree.root, 3).length_limit is None


def test_short_failures_do_not_keep_a_long_solution_from_being_found():
    tree, search = tree_of("no-", "never-"), Adaptive(max_rollouts=200)
    while search.ask(tree) and (limit := search.steer(tree, tree.root, 0).length_limit) < 50:
        tree.add(Rollout(len(tree.rollouts), None, 0, [Step(str(limit), [0] * limit)], Verdict.TRUNCATED))
    assert [leaf.length for leaf in tree.leaves.values()] == [10, 10, 15, 22, 33]


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        (["So, Joan has 4.", "So, Joan has 5.", "x\nFinal answer: 4"], "Final answer:"),
        ([r"The answer is \boxed{4}."], "The answer is"),
        (["#### 4"], "####"),
        (["答案是：4"], "答案是："),
        (["4"], ""),
    ],
)
def test_the_lead_in_is_the_models_own_and_holds_no_value(endings, expected):
    tree = Tree()
    for number, ending in enumerate(endings):
        tree.add(Rollout(number, None, 0, [Step(ending, ())], Verdict.WRONG))
    assert closing_words(tree) == expected


def overthinker(prompt, prefix, rng):
    """Works the answer out, and then always loses it, unless it is told to conclude. Now and then it loops."""
    n = int(prompt.split("What is ")[1].split()[0])
    if prefix:
        return f" {2 * n}" if prefix.endswith("\n\nFinal answer:") else "Lost."
    filler = " ".join(rng.choices("add keep move list take split".split(), k=12))
    if rng.random() < 0.2:
        return "Let me check that once more.\n\n" * 99
    return f"We {filler}.\n\nSo in the end we get {n} + {n} = {2 * n}.\n\nFinal answer: {4 * n} of them in all"


def test_a_build_rescues_answers_gives_up_loops_and_resumes_without_sampling(model_dir, tmp_path):
    options = {"max_rollouts": 12, "max_completion_length": 600, "stop_early": False}
    plain = builder(model_dir, ScriptedEngine(overthinker)).build(
        problems(8, start=3), SearchConfig(tmp_path / "plain", strategy="adaptive", rescue=False, **options)
    )
    config = SearchConfig(tmp_path / "run", strategy="adaptive", **options)
    run = builder(model_dir, ScriptedEngine(overthinker)).build(problems(8, start=3), config)
    assert (plain.stats["solved"], run.stats["solved"]) == (0, 8)
    assert 0 < run.stats["abandoned"] <= run.stats["truncated"]
    for row in run.sft:
        n = int(row["prompt"][0]["content"].split()[2])
        assert row["completion"][0]["content"].endswith(f"= {2 * n}.\n\nFinal answer: {2 * n}")
    assert any(row["prefix"].endswith(".\n\n") for row in run.dpo)

    rollouts, again = run.rollouts.to_list(), ScriptedEngine(overthinker)
    builder(model_dir, again).build(problems(8, start=3), config)
    assert not again.requests and SearchRun(run.path).rollouts.to_list() == rollouts
