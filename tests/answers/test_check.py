import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import psutil
import pytest
from datasets import Dataset

from trl_search import answer_reward, check_answer
from trl_search.answers import symbolic
from trl_search.answers.reference import read_reference
from trl_search.errors import BadProblem

# Model-written and model-labelled.
CASES = [
    json.loads(line)
    for name in ("cases.jsonl", "faults.jsonl")
    for line in Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
]

RIGHT = [
    (r"\boxed{1\frac{1}{2}}", "1.5"),
    ("The answer is 1 1/2 cups.", "3/2"),
    (r"\boxed{1{,}200}", 1200),
    (r"\boxed{0.333333}", r"\frac13"),
    (r"\boxed{\frac{2}{3}}", 0.6666666666666666),
    (r"\boxed{0.3}", 0.1 + 0.2),
    (r"\boxed{10^{-5}}", 1e-05),
    (r"\boxed{25\%}", "0.25"),
    (r"\boxed{12 \text{ cm}}", "12 centimeters"),
    (r"\boxed{36\text{ m}^2}", "36"),
    (r"\boxed{2\sqrt{3}\text{ cm}}", r"\sqrt{12}"),
    (r"\boxed{-\$5}", "-5"),
    ("The answer is 2.5 million.", "2500000"),
    ("The answer is forty-two.", "42"),
    ("答案是3万。", "30000"),
    ("答：还剩１２本书。", "12"),
    ("答案：十二", "12"),
    ("所以她一共花了 35 元。", "35"),
    ("The answer is 15, not 12.", "15"),
    ("**Final Answer:** 70 - 27 = 43 seashells", "43"),
    ("### Final Answer\n\n$$\n\\frac{3}{4}\n$$", "0.75"),
    ("#### Step 1\nAdd 2 and 3.\n#### Step 2\nSo there are 5 apples.", "5"),
    ("So she has 18 eggs left.\n\nI hope this helps!", "18"),
    (r"The roots are \boxed{4} and \boxed{9}.", "9, 4"),
    (r"$x = \boxed{4}$ or $x = \boxed{9}$", "4, 9"),
    (r"\boxed{y = 2x + 3}", "y=3+2x"),
    (r"\boxed{\left( 3, \frac{\pi}{2} \right)}", r"(3,\pi/2)"),
    (r"\boxed{5 - 2i}", "-2i+5"),
    (r"\boxed{90^\circ}", r"90^{\circ}"),
    (r"The answer is $2\sqrt{5}$ units.", r"\sqrt{20}"),
    ("The answer is √2.", r"\sqrt{2}"),
    (r"\boxed 7", "7"),
    ("So he has 74 quarters.\n\n\\boxed{}", "74"),
    ("So they grew 9 carrots.\n\nThe final answer is $\\boxed{}$.", "9"),
    ("Check if the answer is correct:\n64 = 64. So they planted 11 trees.", "11"),
    ("The answer is B, because A and C are gases.", "B"),
    ("The answer is 15 apples. I checked it 3 times.", "15"),
    ("The answer is 2:30 PM.", "2:30 pm"),
    (r"\boxed{8}. This answer is correct because 3 + 5 is 8 and 3 is odd.", "8"),
    ("The correct option is B, because A is a gas.", "B"),
    ("Answer: (c)", "C"),
    ("B. wet palms", "B"),
    (r"\boxed{\textbf{(D) } 12}", "D"),
    ("故选C。", "C"),
    ("Yes, the circle is red.", "yes"),
    (r"\boxed{\text{True}}", True),
    ("答案：不是", "no"),
    ("The shape is a triangle.", "triangle"),
    (r"\boxed{\text{New York}}", "new york"),
    (r"\boxed{\text{Evelyn}}", r"\text{Evelyn}"),
    ("答案是北京。", "北京"),
    (r"\boxed{None}", "None"),
    ("The answer is 12.", r"We add 5 and 7 to get $\boxed{12}$. Done."),
    ("The answer is 12.", "We add them up.\nSo there are 12 apples."),
]
WRONG = [
    (r"\boxed{0.33}", r"\frac13"),
    (r"\boxed{0.0000001}", "0.0000002"),
    (r"\boxed{\frac{\pi}{2^{70}}}", r"\frac{\pi}{2^{71}}"),
    (r"\boxed{3.14}", r"\pi"),
    (r"\boxed{2x}", "2"),
    (r"\boxed{2s}", "2"),
    (r"\boxed{5 \text{ m}}", "5 cm"),
    (r"\boxed{5!}", "5"),
    (r"\boxed{1,2}", "12"),
    (r"\boxed{(2,1)}", "(1,2)"),
    (r"\boxed{x > 5}", "5"),
    (r"\boxed{x \geq 5}", "5"),
    (r"\boxed{x \neq 5}", "5"),
    (r"\boxed{\pm 3}", "3"),
    (r"\boxed{x = 4 \text{ or } x = 7}", "7"),
    (r"\boxed{3:4}", "4"),
    (r"\boxed{1:15}", "2:30"),
    (r"\boxed{2018}", "2020-01-01"),
    ("The answer is 5 million.", "5"),
    ("The answer is 5 squared.", "5"),
    ("The answer is negative 5.", "5"),
    ("The answer is 3 and a half.", "3"),
    ("The answer is more than 12.", "12"),
    ("The answer is between 10 and 12.", "12"),
    ("The answer is 10-12.", "12"),
    ("The answer is not 12.", "12"),
    ("The answer is 12. Or maybe 13.", "12"),
    ("It could be 12 apples or 13 apples.", "13"),
    ("Is it 12?", "12"),
    ("We have 12 apples. I cannot solve this.", "12"),
    (r"\boxed{12}. Wait, no. The answer is 13.", "12"),
    (r"It is \boxed{4}, or perhaps \boxed{7}.", "7"),
    (r"\boxed{}", "0"),
    ("Step 4: Count what is left.", "4"),
    ("Final answer: Sara grew 18 onions in her garden. The total is 54 onions.", "18"),
    ("", "0"),
    ("<answer>4</answer> <answer>7</answer>", "7"),
    ("答案不是5。", "5"),
    ("答案是3万。", "3"),
    ("The answer is A or B.", "A"),
    ("The answer is (A) and (C).", "A"),
    (r"\boxed{A, B}", "A"),
    ("The answer is a magnet.", "A"),
    ("The answer is not B.", "B"),
    ("答案是A或B", "A"),
    ("No one knows.", "no"),
    ("Answer: Not sure", "no"),
    ("Answer: yes/no", "yes"),
    ("The shape is not a triangle.", "triangle"),
    ("It is a circle or a triangle.", "triangle"),
    (r"\boxed{\text{tea}}", "eat"),
    (r"\boxed{\text{C++}}", "C#"),
]


@pytest.fixture(autouse=True)
def short_time_limit(monkeypatch):
    monkeypatch.setattr(symbolic, "TIME_LIMIT", 2.0)


@pytest.mark.parametrize("case", CASES, ids=[case["kind"] for case in CASES])
def test_awkward_cases(case):
    assert check_answer(case["completion"], case["answer"], question=case.get("question", "")) is case["correct"]


@pytest.mark.parametrize(("completion", "answer"), RIGHT)
def test_accepts(completion, answer):
    assert check_answer(completion, answer)


@pytest.mark.parametrize(("completion", "answer"), WRONG)
def test_rejects(completion, answer):
    assert not check_answer(completion, answer)


def test_numbers_that_only_repeat_the_question_are_not_the_answer():
    question, text = (
        "Joan had 70 shells and kept 27. How many did she give away?",
        "She gave away 43 shells and kept 27.",
    )
    assert check_answer(text, 43, question=question)
    assert not check_answer(text, 27, question=question)


def test_a_scale_that_the_question_counts_in_may_be_repeated():
    assert check_answer("答案是3万元。", "3", question="一共多少万元？")


def test_an_options_text_counts_as_its_letter_unless_they_disagree():
    choices = ["dry palms", "wet palms"]
    assert check_answer(r"\boxed{\text{Wet palms}}", "B", choices=choices)
    assert not check_answer("Answer: A. wet palms", "A", choices=choices)


@pytest.mark.parametrize(
    "reference",
    [
        None,
        "",
        "  ",
        "proof",
        "notfound",
        float("nan"),
        "?",
        r"\boxed{3",
        "It depends on what we assume about the road, and on the weather too.",
    ],
)
def test_an_unreadable_reference_gives_no_verdict(reference):
    with pytest.raises(BadProblem):
        read_reference(reference)
    assert answer_reward([r"\boxed{proof}"], answer=[reference]) == [None]


def test_random_numbers_match_in_any_spelling_and_their_neighbours_do_not():
    rng = random.Random(0)
    frames = [
        r"\boxed{{{}}}",
        "The answer is {}.",
        "#### {}",
        "So it costs {} dollars.",
        "答案是{}。",
        "<answer>{}</answer>",
    ]
    for _ in range(500):
        cents = rng.randint(-(10**9), 10**9)

        def spell(cents):
            value = Fraction(cents, 100)
            return rng.choice([f"{cents / 100:.2f}", f"{cents / 100:,.2f}", str(value), rf"\frac{{{cents}}}{{100}}"])

        completion = rng.choice(frames).format(spell(cents))
        assert check_answer(completion, spell(cents)), completion
        assert not check_answer(completion, spell(cents + rng.choice([-100, -1, 1, 100]))), completion


def test_any_text_gets_a_verdict():
    rng = random.Random(0)
    pieces = [
        *"{}()[]$=-.,:\n 1A是",
        r"\boxed{",
        "answer is",
        "####",
        "<think>",
        "</think>",
        "<answer>",
        "or",
        "\\",
        "yes",
    ]
    for _ in range(400):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 12)))
        assert {check_answer(text, reference) for reference in ("77", "J", "violet")} == {False}, text


def test_a_runaway_expression_is_wrong_leaves_no_process_and_spares_the_other_rows():
    completions = [r"\boxed{\sqrt{16}}", r"\boxed{9^{9^{9^{9}}}}", r"\boxed{2^2}"]
    assert answer_reward(completions, answer=["4"] * 3) == [1.0, 0.0, 1.0]
    workers = [child for child in psutil.Process().children() if "symbolic_worker" in " ".join(child.cmdline())]
    before = [worker.cpu_times().user for worker in workers]
    time.sleep(0.2)
    assert len(workers) == len(symbolic._pool.idle) and before == [worker.cpu_times().user for worker in workers]


def test_threads_and_forked_processes_give_the_same_verdicts():
    rows = [{"text": rf"\boxed{{\sqrt{{{n * n}}}}}", "answer": n + n % 2} for n in range(20, 28)]
    expected = [n % 2 == 0 for n in range(20, 28)]
    mapped = Dataset.from_list(rows).map(lambda row: {"right": check_answer(row["text"], row["answer"])}, num_proc=2)
    assert list(mapped["right"]) == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda row: check_answer(row["text"], row["answer"]), rows)) == expected


def test_the_reward_reads_trls_formats():
    turn = [{"role": "assistant", "content": [{"type": "text", "text": r"\boxed{4}"}]}]
    assert answer_reward(completions=[turn], prompts=[[{"role": "user", "content": "?"}]], solution=["4"]) == [1.0]
    assert answer_reward(["Answer: B"], answer=["B"], options=["A: this, B: that"]) == [1.0]
    assert answer_reward([r"Maybe \boxed{16}. Wait"], prompts=["Q<think>\n"], answer=["16"]) == [0.0]
