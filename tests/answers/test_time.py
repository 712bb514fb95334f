"""Time grows in proportion to a text's length, whatever the text repeats."""

import random
import time

import pytest

from trl_search import answer_reward

PIECES = [
    *"{}()[]$=-.,:\n\t 10A是!?*#_^/\\'x<√",
    *r"\boxed{ \boxed{1} answer Answer: #### <think> <answer> \[ $$ \text{ \frac \pm cm (A) << apples".split(),
    *["answer is ", "answer is correct ", " or ", " and ", "yes", "A. ", "A, ", "x=", "\nA:"],
]
OPENINGS = ["", "The answer is 12 ", r"\boxed{", "So 1", "yes", "#### ", r"\boxed{1} Answer: "]
RNG = random.Random(0)
REPEATED = [
    *[".", " ", "\n ", "#", "answer ", "#### ", "answer is correct ", r"\[", "<answer>", r"\boxed{", "1", "(", "*"],
    *("".join(RNG.choices(PIECES, k=RNG.randint(1, 3))) for _ in range(20)),
]


@pytest.mark.parametrize("repeated", REPEATED)
def test_any_text_is_read_quickly_as_a_solution_a_reference_and_a_question(repeated):
    """The short text is within the limit on an answer's length, so all of it is read as one."""
    rng = random.Random(repeated)
    start = time.process_time()
    for length in (900, 200_000):
        text = rng.choice(OPENINGS) + repeated * (length // len(repeated)) + rng.choice(["!", "}", " z."])
        assert answer_reward([text] * 3, answer=["77", "J", "violet"]) == [0.0] * 3
        assert answer_reward(["J"], [text], answer=[text]) != [1.0]
    assert time.process_time() - start < 15


def test_a_row_of_dots_after_an_answer():
    start = time.process_time()
    assert answer_reward([f"The answer is 12 {'.' * dots}!" for dots in (140, 380)], answer=["12"] * 2) == [1.0, 1.0]
    assert time.process_time() - start < 15
