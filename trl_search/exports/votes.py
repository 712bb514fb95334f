"""The final answers of a problem's samples."""

from trl_search.answers.check import final_answer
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
