import itertools
import json
import logging

import pytest

from tests.problems.reading import asked, read, sums
from trl_search.answers.reference import read_reference, require_reference
from trl_search.errors import InputError
from trl_search.problems.config import INSTRUCTION, ProblemConfig
from trl_search.problems.reader import LOOK_AHEAD, ProblemReader


@pytest.mark.parametrize(
    ("row", "config", "text", "answer"),
    [
        ({"problem": "P", "solution": "So 2.", "answer": "1"}, {}, "P", "1"),
        ({"prompt": [{"role": "user", "content": "P"}], "reward_model": {"ground_truth": "7"}}, {}, "P", "7"),
        ({"messages": [{"role": "user", "content": "P"}, {"role": "assistant", "content": "#### 7"}]}, {}, "P", "7"),
        ({"prompt": "P", "completion": [{"role": "assistant", "content": r"\boxed{7}"}]}, {}, "P", "7"),
        ({"q": "P", "meta": {"gold": 7}}, {"problem_column": "q", "answer_column": "meta.gold"}, "P", "7"),
        ({"a": "{b}", "b": 2, "answer": 7}, {"prompt_template": r"{a} {b} \text{b} {1}"}, r"{b} 2 \text{b} {1}", "7"),
        (
            {"question": "P", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"},
            {},
            "P\n\nA. x\nB. y",
            "B",
        ),
        ({"question": "P", "choices": ["x", "y"], "answer": 0}, {}, "P\n\nA. x\nB. y", "A"),
        ({"question": "P", "options": ["x", "y"], "answer": "y"}, {}, "P\n\nA. x\nB. y", "B"),
        ({"question": "P", "options": [], "answer": "41"}, {}, "P", "41"),
    ],
)
def test_usual_shapes(row, config, text, answer):
    (problem,) = read([row], **config)
    assert problem.messages == [{"role": "user", "content": f"{text}\n\n{INSTRUCTION}"}]
    assert problem.bare_answer == answer


@pytest.mark.parametrize(
    ("source", "config", "message"),
    [
        ("missing.jsonl", {}, "no file or folder missing.jsonl"),
        ([], {}, "has no rows"),
        ([{"text": "P", "answer": 1}], {}, "columns are: 'text', 'answer'. Set `problem_column`"),
        ([{"question": "P"}], {}, "none of the columns answer.*Set `answer_column`"),
        ([{"question": "P", "answer": 1, "Answer": 2}], {}, "both 'answer' and 'Answer'"),
        ([{"question": "P", "answer": 1}], {"answer_column": "gold"}, "`answer_column` names 'gold'"),
        ([{"question": "P", "answer": 1}], {"prompt_template": "{question} {Answer}"}, "give away the reference"),
        ([{"question": "P", "answer": 1}], {"prompt_template": "{qestion}"}, "`prompt_template` names 'qestion'"),
        ([{"question": "P", "answer": "proof"}], {}, "Row 1: the reference is the placeholder 'proof'"),
        ([{"question": "P", "answer": "A", "choices": "x or y"}], {}, "is text, not a list"),
    ],
)
def test_bad_input_names_its_cause(source, config, message):
    with pytest.raises(InputError, match=message):
        read(source, **config)


def test_bad_rows_are_skipped_by_name_and_do_not_count_towards_the_limit(tmp_path):
    good = json.dumps({"question": "P", "answer": 1})
    rows = [
        {"question": "", "answer": 1},
        {"question": "Q"},
        {"question": "\ud800", "answer": 1},
        {"question": "x" * 2_000_001, "answer": 1},
        [1],
    ]
    lines = [good, "{torn", good, *map(json.dumps, rows), good.replace("P", "R"), good.replace("P", "S")]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    reasons = [problem.skipped for problem in read(tmp_path / "rows.jsonl", max_problems=2)]
    expected = [
        None,
        "line 2 is not JSON",
        "repeats row 1",
        "no question",
        "empty",
        "Unicode",
        "limit is",
        "not an object",
        None,
    ]
    assert all(reason is part is None or part in reason for reason, part in zip(reasons, expected, strict=True))


def reasons(answers, check=read_reference, others=3):
    rows = [{"question": "P", "answer": answer} for answer in answers]
    problems = list(ProblemReader(iter([rows[0], *sums(others), *rows[1:]]), ProblemConfig(), check))
    return [problem.skipped for problem in problems if problem.columns["question"] == "P"]


def test_every_row_of_a_conflict_is_skipped_however_far_apart_they_are():
    conflict = "it is in a conflict: rows 1 and 1503 have its prompt and different references"
    assert reasons([4, 4, 5], others=1500) == [conflict] * 3


@pytest.mark.parametrize(
    "answers",
    [(18, "18.0"), ("1,000", 1000.0), (r"\frac{1}{2}", 0.5), ("Yes", True), ("9*2 = 18\n#### 18", r"So \boxed{18}.")],
)
def test_references_that_differ_in_spelling_or_working_are_a_repeat(answers):
    assert reasons(answers) == [None, "it repeats row 1"]


def test_an_unusable_reference_conflicts_with_nothing():
    assert reasons(["proof", 4]) == ["the reference is the placeholder 'proof'", None]


def test_other_rewards_have_conflicts_only_where_references_can_be_compared():
    prose = [
        "It rains because the warm air rises, cools and drops its water.",
        "Nobody knows why it ever rains there at all.",
    ]
    assert reasons([None, None], None) == reasons(prose, None) == [None, "it repeats row 1"]
    for answers, check in (([4, 5], None), ([{"x": 1}, {"x": 2}], None), (prose, require_reference)):
        assert ["conflict" in reason for reason in reasons(answers, check)] == [True, True]


def test_many_conflicts_stop_the_run_with_a_template_that_cures_them():
    rows = [
        {
            "id": f"r{n}",
            "setup": f"Ana has {n} pears.",
            "question": "How many?",
            "rationale": f"{n}, " * 20,
            "answer": n,
        }
        for n in range(12)
    ]
    with pytest.raises(InputError, match="12 rows.*'id', 'setup', 'rationale'.*`prompt_template`") as error:
        read(rows + sums(100))
    assert "'{setup} {question}'" in str(error.value)
    assert asked(rows, prompt_template="{setup} {question}")[7] == ("Ana has 7 pears. How many?", "7")


def test_max_problems_reads_only_the_start_of_an_endless_stream():
    numbers = itertools.count()
    problems = read(({"question": f"P{n}", "answer": n} for n in numbers), max_problems=5)
    assert [problem.answer for problem in problems] == [0, 1, 2, 3, 4]
    assert next(numbers) == 5 + LOOK_AHEAD


def test_max_problems_reads_on_until_it_has_enough():
    stream = ({"question": f"P{n}", "answer": n if n % 1000 == 0 else None} for n in itertools.count())
    assert [problem.answer for problem in read(stream, max_problems=4) if not problem.skipped] == [0, 1000, 2000, 3000]


def test_a_conflict_just_beyond_max_problems_counts():
    problems = read([*sums(50), {"question": "What is 0 + 1?", "answer": 2}], max_problems=2)
    assert [bool(problem.skipped) for problem in problems] == [True, False, False]


def test_columns_may_first_have_values_in_any_row():
    late = {"question": "P", "passage": "S", "choices": ["x", "y"], "answer": "B"}
    assert asked(iter([*sums(1500), late]))[-1] == ("S\n\nP\n\nA. x\nB. y", "B")
    assert asked([*({"question": f"P{n}"} for n in range(300)), {"question": "Q", "answer": 1}])[-1] == ("Q", "1")


def test_a_solution_does_not_stand_in_for_a_missing_answer():
    rows = [{"problem": "P", "solution": "So 2.", "answer": 2}, {"problem": "Q", "solution": "So 3.", "answer": None}]
    assert asked(rows) == [("P", "2"), "the reference is empty"]


def test_ids_are_those_in_users_run_folders():
    rows = [{"question": "P", "answer": 1, "tools": []}, {"question": "Q", "choices": ["x", "y"], "answer": 1}]
    assert [problem.id for problem in read(rows)] == ["705bcdfa116e9276", "39691f5179276bc1"]


def test_the_columns_are_logged(caplog):
    row = {"body": "Ana has 9.", "question": "Twice?", "answer": "9*2\n#### 18", "note": "easy"}
    with caplog.at_level(logging.INFO, "trl_search"):
        read([row | {"answer": None}, row, *sums(2)], system_prompt="Be brief.")
    assert caplog.messages == [
        "Reading the dataset: problems from `question`, context from `body`, references from `answer`. "
        "Not used: `note`.",
    ]


def test_a_column_with_the_numbers_stops_even_a_small_file_but_a_rewards_tests_do_not():
    rows = [
        {"setup": f"Tom has {n} red and 4 blue balls.", "question": "How many" + "?" * n, "answer": n + 4}
        for n in (1, 2)
    ]
    with pytest.raises(InputError, match="'setup' .* it has numbers"):
        read(rows)
    rows = [{"question": "Write double" + "!" * n, "tests": "assert double(2) == 4"} for n in range(20)]
    assert not any(problem.skipped for problem in ProblemReader(rows, ProblemConfig()))
