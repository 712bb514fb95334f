"""Problems that are written as rows are read as the same problems."""

import pytest
from datasets import Dataset

from tests import tiny
from trl_search.exports.problem_rows import ProblemRows
from trl_search.problems.config import ProblemConfig
from trl_search.problems.reader import ProblemReader
from trl_search.problems.store import ProblemSet
from trl_search.rewards.rewards import RewardOptions, Rewards

TOOL = {"type": "function", "function": {"name": "add", "parameters": {}}}
TURNS = [{"role": "user", "content": "What is 2 + 2?"}, {"role": "assistant", "content": r"\boxed{4}"}]
CASES = {
    "worked solution": ({"question": "What is 2 + 2?", "answer": "Add them.\n#### 4"}, {}),
    "number": ({"problem": "What is 2 + 2?", "target": 4, "level": 1}, {"system_prompt": "Be brief."}),
    "conversation": ({"messages": TURNS}, {}),
    "context": ({"body": "Ann has 2 hats.", "question": "How many?", "answer": "2"}, {}),
    "context left out": ({"context": "It is 2.", "q": "How many?", "a": "2"}, {"prompt_template": "Say: {q}"}),
    "alpaca": ({"instruction": "Add these.", "input": "2 and 2", "output": "4"}, {}),
    "options by index": ({"question": "Pick red.", "options": ["blue", "red"], "answer": 1}, {}),
    "option columns": ({"question": "Pick red.", "A": "blue", "B": "red", "C": "tan", "answer": "B"}, {}),
    "wrong answers": ({"question": "Pick red.", "correct_answer": "red", "distractor1": "blue"}, {}),
    "options as text": ({"q": "2 or 3?", "options": "2 or 3", "a": "2"}, {"prompt_template": "{q} ({options})"}),
    "tools": ({"question": "What is 2 + 2?", "answer": "4", "tools": [TOOL]}, {}),
    "images": ({"question": "<image 1> or?", "answer": "4", "image_1": tiny.picture("red")}, {}),
}


def read(source, rewards, **options):
    return ProblemSet(ProblemReader(source, ProblemConfig(**options), rewards.reference_check))


def as_dataset(problems, rewards, plain=False):
    table = ProblemRows(problems, rewards, plain)
    return Dataset.from_list(list(table.rows(problems)), table.features)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_prompt_the_reference_and_the_choices_stay(case, plain):
    (row, options), rewards = CASES[case], Rewards(None, RewardOptions())
    if plain and case in ("tools", "images"):
        pytest.skip("A model with no chat template takes neither.")
    options |= {"answer_column": "a"} if "a" in row else {}
    (first,) = problems = read([row], rewards, **options)
    (again,) = read(as_dataset(problems, rewards, plain), rewards)
    assert (again.id, again.answer, again.choices) == (first.id, first.answer, first.choices)


def test_trls_reward_gets_its_solution_and_no_column_is_lost():
    rewards = Rewards("trl.rewards.accuracy_reward", RewardOptions())
    (row,) = as_dataset(read([{"prompt": "2 + 2?", "solution": "So 4.\n#### 4", "id": 7}], rewards), rewards)
    assert row["solution"] == r"$\boxed{4}$" and row["original_solution"] == "So 4.\n#### 4"
    assert row["original_prompt"] == "2 + 2?" and row["id"] == 7
