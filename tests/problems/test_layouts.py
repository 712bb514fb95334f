"""Invented rows in the layouts of public sets. A cell that says SECRET must never reach a prompt."""

import re

import pytest

from tests.problems.reading import asked, read
from trl_search.errors import InputError
from trl_search.problems.config import ProblemConfig
from trl_search.problems.reader import ProblemReader

XY = "A. x\nB. y"
WXYZ = "A. w\nB. x\nC. y\nD. z"
LABELLED = {"text": ["x", "y"], "label": ["A", "B"]}
PAIRS = [{"label": "A", "text": "x"}, {"label": "B", "text": "y"}]
USER = [{"role": "user", "content": "Q"}]

LAYOUTS = {
    "SVAMP": (
        {
            "Body": "A crate holds 9 pears. Ana eats 5.",
            "Question": "How many are left?",
            "Equation": "SECRET",
            "Answer": 4.0,
        },
        "A crate holds 9 pears. Ana eats 5.\n\nHow many are left?",
        "4",
    ),
    "ASDiv": ({"body": "S", "question": "Q", "answer": "9 (pears)", "formula": "SECRET"}, "S\n\nQ", "9 (pears)"),
    "AQuA": ({"question": "Q", "options": ["A)x", "B)y"], "rationale": "SECRET", "correct": "B"}, f"Q\n\n{XY}", "B"),
    "MathQA": (
        {"Problem": "Q", "Rationale": "SECRET", "options": "a ) 3 , 500 , b ) ( a + b ) , c ) none", "correct": "c"},
        "Q\n\nA. 3 , 500\nB. ( a + b )\nC. none",
        "C",
    ),
    "TabMWP": (
        {"question": "Q", "choices": None, "answer": "7", "table": "a | 7", "table_title": "T", "solution": "SECRET"},
        "T\n\na | 7\n\nQ",
        "7",
    ),
    "FinQA": (
        {
            "pre_text": ["One.", "Two."],
            "post_text": ["Three."],
            "table": [["", "2020"], ["sales", "7"]],
            "qa": {"question": "Q", "answer": "7", "explanation": "SECRET"},
        },
        "One.\nTwo.\n\n | 2020\nsales | 7\n\nThree.\n\nQ",
        "7",
    ),
    "WikiTableQuestions": (
        {"question": "Q", "table": {"header": ["a", "b"], "rows": [["1", "2"]], "name": "t"}, "answer": 1},
        "a | b\n1 | 2\n\nQ",
        "1",
    ),
    "DROP": ({"passage": "S", "question": "Q", "answers_spans": {"spans": ["3", "3"]}}, "S\n\nQ", "3"),
    "BoolQ": ({"question": "Q", "answer": False, "passage": "S"}, "S\n\nQ", "False"),
    "RACE": ({"article": "S", "question": "Q", "options": ["x", "y"], "answer": "B"}, f"S\n\nQ\n\n{XY}", "B"),
    "LogiQA": ({"context": "S", "query": "Q", "options": ["x", "y"], "correct_option": 1}, f"S\n\nQ\n\n{XY}", "B"),
    "LogiQA 2": ({"text": "S", "question": "Q", "options": ["x", "y"], "answer": 1}, f"S\n\nQ\n\n{XY}", "B"),
    "ReClor": ({"context": "S", "question": "Q", "answers": ["x", "y"], "label": 1}, f"S\n\nQ\n\n{XY}", "B"),
    "AGIEval": (
        {
            "passage": "S",
            "question": "Q",
            "options": ["(A)x", "(B)y"],
            "label": "B",
            "answer": None,
            "other": {"solution": "SECRET"},
        },
        f"S\n\nQ\n\n{XY}",
        "B",
    ),
    "MMLU": ({"input": "Q", "A": "w", "B": "x", "C": "y", "D": "z", "target": "C"}, f"Q\n\n{WXYZ}", "C"),
    "MMLU in small letters": (
        {"question": "Q", "a": "w", "b": "x", "c": "y", "d": "z", "answer": 2},
        f"Q\n\n{WXYZ}",
        "C",
    ),
    "Global MMLU": ({"question": "Q", "option_b": "y", "option_a": "x", "answer": "B"}, f"Q\n\n{XY}", "B"),
    "numbered options": ({"question": "Q", "Choice 1": "x", "Choice 2": "y", "answer": "1"}, f"Q\n\n{XY}", "A"),
    "MedMCQA": ({"question": "Q", "opa": "x", "opb": "y", "cop": 1, "exp": "SECRET"}, f"Q\n\n{XY}", "B"),
    "Social IQa": (
        {"context": "S", "question": "Q", "answerA": "x", "answerB": "y", "label": "2"},
        f"S\n\nQ\n\n{XY}",
        "B",
    ),
    "MMLU-Pro": (
        {"question": "Q", "options": ["x", "y"], "answer": "B", "answer_index": 1, "cot_content": "SECRET"},
        f"Q\n\n{XY}",
        "B",
    ),
    "CommonsenseQA": ({"question": {"stem": "Q", "choices": PAIRS}, "answerKey": "B"}, f"Q\n\n{XY}", "B"),
    "OpenBookQA": (
        {"question_stem": "Q", "choices": LABELLED, "answerKey": "B", "fact1": "SECRET"},
        f"Q\n\n{XY}",
        "B",
    ),
    "BBH": ({"input": "Q\nOptions:\n(A) x\n(B) y", "target": "(B)"}, "Q\nOptions:\n(A) x\n(B) y", "(B)"),
    "Alpaca": (
        {"instruction": "Add 2 to it.", "input": "2", "output": "4", "text": "Add 2 to it. SECRET"},
        "Add 2 to it.\n\n2",
        "4",
    ),
    "Alpaca with no input": ({"instruction": "Q", "input": "", "output": "4"}, "Q", "4"),
    "verl": (
        {"prompt": USER, "reward_model": {"ground_truth": "7"}, "extra_info": {"question": "Q", "answer": "SECRET"}},
        "Q",
        "7",
    ),
    "NuminaMath": (
        {
            "problem": "Q",
            "solution": r"SECRET \boxed{7}",
            "messages": [*USER, {"role": "assistant", "content": "SECRET"}],
        },
        "Q",
        "7",
    ),
    "ScienceQA": (
        {"question": "Q", "choices": ["x", "y"], "answer": 1, "hint": "S", "lecture": "SECRET", "solution": "SECRET"},
        f"S\n\nQ\n\n{XY}",
        "B",
    ),
    "MathVista": ({"question": "Q", "choices": ["x", "y"], "answer": "y", "query": "Hint: Q"}, f"Q\n\n{XY}", "B"),
    "MMMU": ({"question": "Q", "options": "['x', 'y']", "explanation": "SECRET", "answer": "B"}, f"Q\n\n{XY}", "B"),
    "ShareGPT": (
        {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "SECRET\n#### 7"}]},
        "Q",
        "7",
    ),
    "two columns": ({"question": "Q", "A": "x", "B": "y", "answer": "y"}, f"Q\n\n{XY}", "B"),
    "a quiz": ({"question": "Q", "Option A": "x", "Option B": "y", "Correct Option": "Option B"}, f"Q\n\n{XY}", "B"),
    "MedQA": (
        {"question": "Q", "options": [{"key": "A", "value": "x"}, {"key": "B", "value": "y"}], "answer": "y"},
        f"Q\n\n{XY}",
        "B",
    ),
    "a hint": ({"question": "Q", "hint": "SECRET", "answer": 1}, "Q", "1"),
    "operands": ({"question": "The larger of 3 and 4?", "a": 3, "b": 4, "answer": 4}, "The larger of 3 and 4?", "4"),
    "sampled solutions": ({"question": "Q", "answer_1": "SECRET", "answer_2": "SECRET 2", "answer": 1}, "Q", "1"),
    "a prompt that has its context": (
        {"prompt": "S  one. Q", "context": "S one.", "question": "Q", "answer": 1},
        "S  one. Q",
        "1",
    ),
    "a conversation that lacks it": (
        {"prompt": USER, "passage_text": "S", "story_id": "7", "answer": 1},
        "S\n\nQ",
        "1",
    ),
    "a context within a number": ({"question": "Add 15.", "context": "5", "answer": 20}, "5\n\nAdd 15.", "20"),
    "a question's input": ({"question": "Sum these.", "input": "1 2", "answer": 3}, "Sum these.\n\n1 2", "3"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_read_whole_and_without_its_solution(name):
    row, text, answer = LAYOUTS[name]
    (problem,) = read([row], instruction="")
    assert (problem.messages, problem.bare_answer) == ([{"role": "user", "content": text}], answer)


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_rows_that_a_run_selects_are_the_same_problems(name):
    (problem,) = read([LAYOUTS[name][0]])
    row = problem.columns | {"prompt": problem.messages, "answer": problem.bare_answer, "problem_id": problem.id}
    row.pop("Answer", None)
    assert [(again.id, again.bare_answer) for again in read([row])] == [(problem.id, problem.bare_answer)]


@pytest.mark.parametrize("wrong", [["Incorrect Answer 1", "Incorrect Answer 2"], ["distractor1", "distractor2"]])
def test_a_right_answer_stands_anywhere_among_its_distractors(wrong):
    rows = [
        {"Question": f"Q{n}", "Correct Answer": f"{n}", wrong[0]: f"{n + 1}", wrong[1]: "A", "Explanation": "SECRET"}
        for n in range(30)
    ]
    problems = read(rows)
    for n, problem in enumerate(problems):
        assert sorted(problem.choices) == sorted([f"{n}", f"{n + 1}", "A"]) and "SECRET" not in problem.text
        assert f"{problem.answer}. {n}\n" in problem.text
    assert {problem.answer for problem in problems} == set("ABC")
    selected = [each.columns | {"prompt": each.messages, "answer": each.answer} for each in problems]
    assert [(each.id, each.answer) for each in read(selected)] == [(each.id, each.answer) for each in problems]


@pytest.mark.parametrize(("column", "story"), [("Teil 1", "Ana has 9 pears."), ("description", "Ana has nine pears.")])
def test_a_story_under_an_unknown_name_is_noticed_without_any_conflict(column, story):
    rows = [{column: story, "question": f"And {name}?", "answer": 1} for name in "abcdefghijkl"]
    with pytest.raises(InputError, match=f"{column!r} in the dataset is not used") as error:
        read(rows)
    added, left_out = re.findall("`prompt_template` '(.*?)'", str(error.value))
    assert asked(rows, prompt_template=added)[0] == (f"{story} And a?", "1")
    assert asked(rows, prompt_template=left_out)[0] == ("And a?", "1")


def test_options_under_an_unknown_name_are_noticed():
    for picks in (["x", "y"], {"A": "x", "B": "y"}, {"options": ["x", "y"]}):
        with pytest.raises(InputError, match="'picks'.*to a column `choices`"):
            read([{"question": "Q", "picks": picks, "answer": "B"}])
    assert asked([{"question": "Q (A) x (B) y", "tags": ["x", "y"], "answer": "B"}]) == [("Q (A) x (B) y", "B")]


@pytest.mark.parametrize(
    ("row", "message", "cure", "text"),
    [
        (
            {"problem": "S", "question": "Q"},
            "both 'problem' and 'question'",
            {"prompt_template": "{problem} {question}"},
            "S Q",
        ),
        ({"prompt": "Be brief.", "question": "Q"}, "`problem_column`", {"problem_column": "question"}, "Q"),
        (
            {"text": "S", "question": "Q"},
            "both 'question' and 'text'",
            {"prompt_template": "{text} {question}"},
            "S Q",
        ),
        (
            {"question": "Q", "context": {"contexts": "S", "decision": "SECRET"}},
            r"`prompt_template`, as in '\{context.contexts\}'",
            {"prompt_template": "{context.contexts} {question}"},
            "S Q",
        ),
        (
            {"question": {"text": "Q", "setup": "Ana has some pears."}},
            "'{question.setup} {question.text}'",
            {"prompt_template": "{question.setup} {question.text}"},
            "Ana has some pears. Q",
        ),
        ({"question": {"en": "Q"}}, "`problem_column`, with a dot", {"problem_column": "question.en"}, "Q"),
        (
            {"question": "Q", "choices": "1 or 2"},
            "`prompt_template`",
            {"prompt_template": "{question} {choices}"},
            "Q 1 or 2",
        ),
        (
            {"question": "Q", "choices": "['1' '2']"},
            "not a list",
            {"prompt_template": "{question} {choices}"},
            "Q ['1' '2']",
        ),
    ],
)
def test_what_is_ambiguous_is_refused_with_a_cure(row, message, cure, text):
    with pytest.raises(InputError, match=message):
        read([row | {"answer": 1}])
    assert asked([row | {"answer": 1}], **cure) == [(text, "1")]


def test_a_template_is_the_whole_question_and_a_named_column_keeps_its_context():
    rows = [{"context": "S", "ask": "Q", "answer": 1}]
    assert asked(rows, prompt_template="{ask}") == [("Q", "1")]
    assert asked(rows, problem_column="ask") == [("S\n\nQ", "1")]


def test_a_context_alone_is_no_question():
    rows = [{"input": "S", "question": question, "answer": 1} for question in ("Q", "")]
    assert asked(rows) == [("Q\n\nS", "1"), "it has no question"]


def test_annotators_who_differ_give_no_reference():
    rows = [{"question": f"Q{n}", "answers": {"text": texts}} for n, texts in enumerate([["3"], ["3", "three"]])]
    assert asked(rows) == [("Q0", "3"), "its references ['3', 'three'] may be alternatives, or parts of one answer"]


def test_rare_names_are_not_references_for_a_reward_that_needs_none():
    (problem,) = ProblemReader([{"question": "Q", "expected_answer": 1}], ProblemConfig())
    assert (problem.text, problem.answer) == ("Q", None)
