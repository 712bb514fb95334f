import pytest

from trl_search.answers.arrival import arrival

QUESTION = "Alyssa has 42 pears and Nancy 17. How many in all?"


@pytest.mark.parametrize(
    ("solution", "answer", "result"),
    [
        ("So they have 42 + 17 = 59 pears.\nNext we double it.", "59", "59"),
        (r"$x = \frac{1}{2}$", "0.5", r"\frac{1}{2}"),
        ("一共有 42 + 17 = 59 个。", "59", "59"),
        ("\\[\n42 + 17 = 59\n\\]\n", "59", "59"),
        ("<think>\nHm.\n</think>\n\n42 + 17 = 59\n", "59", "59"),
        ("42 + 17 = 59, and 59 * 2 = 118.", "59", None),
        ("42 + 17 = 59 minutes", "59 minutes", "59"),
        ("42 + 17 = 59 hours", "59 minutes", None),
        ("They have 59 pears.", "59", None),
        ("2. Then we add them.", "2", None),
        ("Alyssa's pears = 42", "42", None),
        ("Is 42 + 17 = 59?", "59", None),
        ("x = B", "B", None),
        ("x = 59", None, None),
        ("<think>\n42 + 17 = 59\n", "59", None),
        ("\\[\n42 + 17 = 59\n", "59", None),
        ("<reasoning>\n42 + 17 = 59\n", "59", None),
        ("$$\n42 + 17 = 59\n", "59", None),
        ("\\begin{align}\n42 + 17 = 59\n", "59", None),
        ("```python\ntotal = 59\n", "59", None),
    ],
)
def test_only_a_new_result_of_a_finished_equation_is_an_arrival(solution, answer, result):
    found = arrival(solution, answer, QUESTION)
    assert (found and found.result) == result


@pytest.mark.parametrize(
    ("solution", "unused"),
    [
        ("42 + 17 = 59", set()),
        ("Alyssa's pears = 42.0\nWith Nancy's, x + 17 = 59", set()),
        ("Alyssa has 42.\n17 * 3 + 8 = 59", {42}),
    ],
)
def test_a_number_is_used_once_it_is_in_an_equation(solution, unused):
    assert arrival(solution, "59", QUESTION).unused == unused
