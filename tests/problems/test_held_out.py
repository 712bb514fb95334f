import json

import pytest

from tests.problems.reading import json_lines, read, write
from trl_search.errors import InputError
from trl_search.problems.reader import EXCLUDED

STORY, QUESTION = "A crate holds 9 pears, and Ana eats 5 of them for lunch.", "How many pears are left in the crate?"
WHOLE, OTHER = f"{STORY} {QUESTION}", "A train covers 60 miles in two hours. What is its mean speed?"
OPTIONS = ["four green pears", "five red apples", "nine ripe plums"]


def test_test_problems_are_excluded_however_they_are_spaced_or_wrapped(tmp_path):
    held_out = "Ann has 12 pears and gives 5 of them to her brother Tom. How many pears does Ann have left?"
    (tmp_path / "test.jsonl").write_text(
        json.dumps({"problem": held_out}) + "\n" + json.dumps({"problem": "Find 2+2."})
    )
    questions = [
        held_out.upper().replace(".", " ."),
        f"Answer briefly. {held_out}",
        "find 2 + 2",
        "Find 2-2.",
        held_out.replace("12", "30").replace("5", "8"),
    ]
    problems = read(
        [{"question": question, "answer": 1} for question in questions], exclude=[str(tmp_path / "test.jsonl")]
    )
    assert [bool(problem.skipped) for problem in problems] == [True, True, True, False, False]


@pytest.mark.parametrize(
    "held_out",
    [
        [{"question": WHOLE, "answer": None}],
        [{"question": WHOLE, "answer": "proof"}],
        [{"Body": STORY, "Question": QUESTION, "Answer": ""}],
        [{"question": WHOLE, "answer": 4}, {"question": WHOLE, "answer": 5}] * 10,
        [{"question": WHOLE, "choices": "unreadable", "tools": "a ruler"}],
        [{"prompt": "Answer in a word or in a number.", "question": WHOLE}],
        [{"messages": [{"role": "user", "content": WHOLE}, {"role": "assistant", "content": "4"}]}],
    ],
)
def test_an_excluded_row_needs_only_its_question(held_out):
    problems = read([{"question": WHOLE, "answer": 4}, {"question": OTHER, "answer": 30}], exclude=[held_out])
    assert [problem.skipped for problem in problems] == [EXCLUDED, None]


@pytest.mark.parametrize("hidden", ["", -1, None, "?"])
def test_multiple_choice_problems_with_hidden_labels_are_excluded(hidden):
    rows = [{"question": text, "choices": OPTIONS, "answerKey": "A"} for text in (WHOLE, OTHER)]
    problems = read(rows, exclude=[[rows[0] | {"answerKey": hidden}]])
    assert [problem.skipped for problem in problems] == [EXCLUDED, None]


@pytest.mark.parametrize("options", [{"problem_column": "whole"}, {"prompt_template": "{setup} {ask}"}])
def test_an_excluded_set_has_the_runs_columns_or_usual_ones(options, tmp_path):
    rows = [
        {"setup": setup, "ask": ask, "whole": f"{setup} {ask}", "result": 1}
        for setup, ask in [(STORY, QUESTION), (OTHER, ""), ("Tom has two cats.", "How many legs have they?")]
    ]
    same_columns = write(tmp_path / "a.jsonl", json_lines([{k: v for k, v in rows[0].items() if k != "result"}]))
    usual_columns = write(tmp_path / "b.jsonl", json_lines([{"problem": OTHER}]))
    problems = read(rows, answer_column="result", exclude=[str(same_columns), usual_columns], **options)
    assert [problem.skipped for problem in problems] == [EXCLUDED, EXCLUDED, None]


def test_an_excluded_set_has_the_runs_image_column():
    rows = [{"question": "Find x.", "scan": scan, "answer": 1} for scan in (b"1", b"2")]
    assert [problem.skipped for problem in read(rows, image_column="scan", exclude=[rows[:1]])] == [EXCLUDED, None]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("{torn", "line 2 is not JSON"),
        ('{"question": ""}', "it has no question"),
        ('{"question": "P", "image": "lost.png"}', "its image 'lost.png' cannot be read"),
    ],
)
def test_an_excluded_row_that_cannot_be_read_is_an_error(line, reason, tmp_path):
    path = write(tmp_path / "test.jsonl", json_lines([{"question": WHOLE}]) + line)
    with pytest.raises(InputError, match=f"Row 2 of the excluded set .*test.jsonl.*{reason}"):
        read([{"question": OTHER, "answer": 1}], exclude=[path])


def test_an_excluded_set_with_unknown_columns_is_an_error():
    with pytest.raises(InputError, match="Cannot exclude.*'Frage'.*Rename"):
        read([{"question": OTHER, "answer": 1}], exclude=[[{"Frage": WHOLE}]])
