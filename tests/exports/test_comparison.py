import itertools
import json
import math
import re

import pytest

from tests.fakes import ScriptedEngine, builder, problems, solver
from trl_search import EvalConfig, SearchConfig, compare
from trl_search.cli import main
from trl_search.errors import InputError
from trl_search.exports.significance import paired_estimate, paired_p_value


@pytest.fixture
def evaluate(model_dir, tmp_path):
    def evaluate(name, right, rows=None, **options):
        """`right` holds the problems that the model solves, or gives each one's chance."""
        engine = ScriptedEngine(solver(right if callable(right) else lambda n: n in right))
        return builder(model_dir, engine).evaluate(rows or problems(20), EvalConfig(tmp_path / name, **options))

    return evaluate


@pytest.mark.parametrize(("won", "lost"), [(0, 0), (1, 0), (6, 0), (2, 10), (7, 7), (1100, 1000)])
def test_with_one_sample_the_p_value_is_mcnemars(won, lost):
    tail = sum(math.comb(won + lost, k) for k in range(min(won, lost) + 1))
    assert paired_p_value([1] * won + [0] * 5 + [-1] * lost) == pytest.approx(min(1, 2 * tail / 2 ** (won + lost)))


@pytest.mark.parametrize("gains", [[4, 3, -1, 2, 0, 1, 4, -2], [-8, -1, 1], [2, 2, 2, 2, 2, 2]])
def test_with_more_it_counts_every_way_to_swap_the_runs(gains):
    totals = [sum(signed) for signed in itertools.product(*((gain, -gain) for gain in gains))]
    assert paired_p_value(gains) == pytest.approx(sum(abs(total) >= abs(sum(gains)) for total in totals) / len(totals))


@pytest.mark.parametrize(("win", "lose", "at_most"), [(0.2, 0.05, 0.97), (0.3, 0.3, 0.97), (0.03, 0.01, 1)])
def test_the_interval_holds_the_true_difference_95_times_in_100(win, lose, at_most):
    """Where only a few problems change, it errs on the wide side."""
    count, covered = 50, 0.0
    for won in range(count + 1):
        for lost in range(count + 1 - won):
            same = count - won - lost
            _, low, high = paired_estimate([1] * won + [-1] * lost + [0] * same)
            ways = math.comb(count, won) * math.comb(count - won, lost)
            covered += (low <= win - lose <= high) * ways * win**won * lose**lost * (1 - win - lose) ** same
    assert 0.94 < covered < at_most


def test_runs_are_paired_by_problem_whatever_their_order(evaluate):
    start, better = evaluate("start", range(5)), evaluate("better", range(1, 15), problems(20)[::-1])
    comparison = compare(start, better.path, str(evaluate("same", range(1, 6)).path))
    first, second, third = comparison.overall
    assert (first.name, first.problems, first.accuracy.mean, first.difference) == ("start", 20, 0.25, None)
    assert first.accuracy._asdict() == start.stats["scores"]["accuracy"]
    assert first.mean_length == start.stats["generated_tokens"] / 20
    assert (second.difference.mean, second.won, second.lost) == (0.45, 10, 1)
    assert second.p_value == pytest.approx(24 / 2048) and 0 < second.difference.low < 0.45 < second.difference.high
    assert (third.won, third.lost, third.p_value) == (1, 1, 1)
    assert comparison.test_sets == {"problems": comparison.overall} and not comparison.notes
    assert "better is better than start.\nThe difference between same and start could be chance." in str(comparison)
    assert "start is worse than better." in str(compare(better, start))

    lost, won, *others = comparison.changes(1)
    assert (lost.won, lost.reference, lost.before.final_answer, lost.after.final_answer) == (False, "0", "0", "1")
    assert (won.row, won.before.verdict, won.after.verdict, len(others)) == (6, "wrong", "right", 9)
    assert won.prompt.startswith("What is 5 + 5?") and won.after.solution.endswith(r"\boxed{10}.")
    assert [change.row for change in comparison.changes()] == [1, 6]


def test_two_ways_of_asking_can_be_compared_and_what_differs_is_said(evaluate):
    start = evaluate("a/scores", range(5), num_few_shot=1)
    other = evaluate("b/scores", range(20), problems(12), instruction="Be brief.", system_prompt="Hi", num_samples=2)
    comparison = compare(start, other)
    assert [(score.name, score.problems) for score in comparison.overall] == [("a/scores", 12), ("b/scores", 12)]
    assert (comparison.overall[0].accuracy.mean, comparison.overall[1].won, comparison.samples) == (5 / 12, 7, 1)
    notes = "\n".join(comparison.notes)
    assert re.findall(r"`(\w+)` is", notes) == ["temperature", "instruction", "system_prompt", "num_few_shot"]
    assert "8 problems of a/scores are left out" in notes and "the first 1 count" in notes


def test_with_several_samples_a_change_shows_a_right_and_a_failed_one(evaluate):
    start, other = (evaluate(name, lambda _: 0.5, num_samples=4, seed=seed) for name, seed in (("a", 1), ("b", 2)))
    comparison = compare(start, other)
    score, changes = comparison.overall[1], list(comparison.changes())
    assert score.difference.mean == pytest.approx((other.stats["correct"] - start.stats["correct"]) / 80)
    assert len(changes) == score.won + score.lost > 5
    for change in changes:
        better, worse = (change.after, change.before) if change.won else (change.before, change.after)
        assert better.right_samples > worse.right_samples
        assert better.final_answer == change.reference != worse.final_answer


def test_what_cannot_be_compared_is_one_message(evaluate, model_dir, tmp_path):
    start, built = evaluate("start", ()), builder(model_dir).build(problems(1), SearchConfig(tmp_path / "built"))
    corrected = [{**row, "answer": "7"} if number == 2 else row for number, row in enumerate(problems(4))]
    for runs, message in [
        ([], "two or more"),
        ([built], "holds a `build` run"),
        ([tmp_path / "lost"], "is not the folder of a run"),
        ([evaluate("others", (), problems(3, start=50))], "no scored problem in common"),
        ([evaluate("corrected", (), corrected)], "Row 3 of problems has the reference '4' in start and '7' in"),
    ]:
        with pytest.raises(InputError, match=message):
            compare(start, *runs)


def test_the_command(evaluate, capsys):
    folders = [str(evaluate(name, right).path) for name, right in (("start", [0]), ("new", [0, 3, 4]))]
    main(["compare", *folders, "--show_changes", "1"])
    printed = capsys.readouterr().out
    assert "new won row 4 of problems, whose reference is 6" in printed and "row 5" not in printed
    assert re.search(r"new +15\.0% \(5\.2% to 36\.0%\) +\d+ +0% +\+10\.0 \(-\d.* 2 +0 +0\.5\n", printed)
    main(["compare", "--json", *folders])
    figures = json.loads(capsys.readouterr().out)
    assert figures == compare(*folders).as_dict() and figures["overall"][1]["difference"]["mean"] == 0.1
