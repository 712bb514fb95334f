"""The final answers of a problem's samples, and the vote among them."""

from collections.abc import Iterable
from statistics import fmean

from trl_search.answers.check import check_answer, final_answer
from trl_search.answers.extract import find_statement
from trl_search.answers.reference import read_reference
from trl_search.errors import BadProblem
from trl_search.problems.problem import Problem
from trl_search.search.tree import Tree, Verdict


def given_answer(problem: Problem, tree: Tree, number: int) -> str | None:
    """The final answer of a rollout, or `None` if it was cut off or gives none."""
    if tree.rollouts[number].verdict is Verdict.TRUNCATED:
        return None
    solution = tree.leaves[number].text()
    try:
        return final_answer(solution, read_reference(problem.answer), problem.text, problem.choices) or None
    except BadProblem:  # Another reward graded it, and no reference tells what kind of answer to look for.
        statement = find_statement(solution)
        return statement.text if statement and statement.marked else None


def majority_score(problem: Problem, tree: Tree, numbers: Iterable[int]) -> float | None:
    """The chance that a sample with the most frequent answer is right, if ties are broken at random.

    Samples with no answer do not vote. If a right one has none, as with programs, there is no vote: `None`.
    """
    is_right = {number: tree.rollouts[number].verdict is Verdict.RIGHT for number in numbers}
    if not any(is_right.values()):
        return 0.0
    spellings: dict[str, list[bool]] = {}
    for number, right in is_right.items():
        if answer := given_answer(problem, tree, number):
            spellings.setdefault(answer, []).append(right)
        elif right:
            return None
    # Verdicts play no part in this. If only the right spellings were pooled, the right answer would win too often.
    pools: dict[str, list[bool]] = {}
    for answer, votes in spellings.items():
        pools.setdefault(next((other for other in pools if _same(answer, other, problem)), answer), []).extend(votes)
    most = max(map(len, pools.values()))
    return fmean(fmean(votes) for votes in pools.values() if len(votes) == most)


def _same(answer: str, other: str, problem: Problem) -> bool:
    try:
        return check_answer(rf"\boxed{{{answer}}}", other, question=problem.text)
    except BadProblem:
        return False
