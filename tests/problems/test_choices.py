import pytest
from datasets import ClassLabel, Dataset

from tests.problems.reading import asked, read
from trl_search.errors import InputError
from trl_search.problems.choices import read_choices

NUMBERS, WORDS = [2, 3, 4, 5], list("wxyz")


def rows(choices, *answers):
    return [{"question": f"P{n}", "choices": choices, "answer": answer} for n, answer in enumerate(answers)]


def letters(source, **config):
    return "".join("-" if problem.skipped else problem.answer for problem in read(source, **config))


@pytest.mark.parametrize(
    ("choices", "answers", "expected"),
    [
        (NUMBERS, [3] * 300 + [5], "B" * 300 + "D"),
        (NUMBERS, [3, 0], "DA"),
        (NUMBERS, [3.0, "0"], "DA"),
        (NUMBERS, [3, 4, 1], "CDA"),
        (["2", "3", "4", "5"], ["3"], "B"),
        (["2", "3", "4.50", "none"], [3, 4.5, "none"], "BCD"),
        ([0, 1, 2, 3], [3], "D"),
        (WORDS, [1, 2], "BC"),
        (WORDS, [1, 4], "AD"),
        (WORDS, [0, 1, 9, "y", "(d)", "B. x", r"So \boxed{A}."], "AB-CDBA"),
        (["O", "A", "B"], ["B", "O"], "CA"),
        (["O", "A", "B"], ["B", "C"], "BC"),
        ({"text": ["2", "1"], "label": ["1", "2"]}, ["1", 2], "AB"),
        (["A)x", "B)y"], ["B)y", "x"], "BA"),
    ],
)
def test_the_whole_column_tells_what_a_reference_names(choices, answers, expected):
    assert letters(rows(choices, *answers)) == expected


@pytest.mark.parametrize(
    ("choices", "answers"), [(NUMBERS, [3, 2]), (str(NUMBERS), ["3", "2"]), (NUMBERS, [3, 2, 0, 5, 5])]
)
def test_numbers_that_may_be_values_or_indices_are_refused_until_an_option_says(choices, answers):
    with pytest.raises(InputError, match="values or their indices, as with 3 among 2, 3, 4, 5.*`choice_reference`"):
        read(rows(choices, *answers))
    readings = [letters(rows(choices, *answers), choice_reference=way)[:2] for way in ("text", "from_0", "from_1")]
    assert readings == ["BA", "DC", "CB"]


@pytest.mark.parametrize(
    ("names", "choices", "expected"),
    [
        (["A", "B"], [1, 0], "B"),
        (["choice1", "choice2"], ["x", "y"], "B"),
        (["1", "2"], ["2", "7"], "B"),
        (["no", "yes"], ["yes", "no"], "A"),
    ],
)
def test_a_class_label_names_an_option_or_its_place(names, choices, expected):
    assert letters(Dataset.from_list(rows(choices, 1)).cast_column("answer", ClassLabel(names=names))) == expected


@pytest.mark.parametrize(
    "cell",
    [
        ["A. x", "B. y"],
        ["(a) x", "(b) y"],
        ["A、x", "B、y"],
        {"a": "x", "b": "y"},
        ["x", "y", None],
        "A. x\nB. y",
        "(A) x (B) y",
        '["x", "y"]',
    ],
)
def test_options_are_lettered_once(cell):
    assert read_choices(cell).listing() == "A. x\nB. y"


@pytest.mark.parametrize(
    "texts", [["a.m.", "b.c."], ["a:b", "b:c"], ["(a) only", "(b) only"], ["A. Lincoln", "C. Darwin"]]
)
def test_an_options_own_first_letter_stays(texts):
    assert read_choices(texts).texts == texts


def test_options_that_the_question_lists_are_not_listed_again():
    row = {"question": "Which? (A) x (B) y", "choices": ["x", "y"], "answer": 1}
    assert asked([row]) == [(row["question"], "B")]


def test_options_are_found_beside_a_nested_question_that_is_named():
    row = {"item": {"ask": "Q", "options": ["x", "y"]}, "answer": "B"}
    for option in ({"problem_column": "item.ask"}, {"prompt_template": "{item.ask}"}):
        assert asked([row], **option) == [("Q\n\nA. x\nB. y", "B")]


def test_option_columns_that_a_template_places_are_left_to_it():
    row = {"question": "Q", "A": "x", "B": "y", "answer": "B"}
    assert asked([row], prompt_template="{question} {A} or {B}") == [("Q x or y", "B")]


def test_a_row_may_have_fewer_option_columns_but_no_gap():
    source = [{"question": "Q", "A": "x", "B": b, "C": c, "answer": "A"} for b, c in (("y", ""), ("", "z"))]
    assert asked(source) == [("Q\n\nA. x\nB. y", "A"), "its option 'B' is empty"]
