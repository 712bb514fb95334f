"""The rules for training rows find flaws, and leave sound solutions alone however they are written."""

import time

import pytest

from trl_search.answers.quality import Flaw, QualityRules

QUESTION = "Ana has 52 shells and finds 18 more. How many has she now?"
ASKED = rf"{QUESTION} Put your final answer in \boxed{{}}."

FALSE = [
    "52 + 18 = 60",
    "She has 52 shells + 18 shells = 60 shells.",
    r"\[ 52 + 18 = 60 \]",
    r"$12 \times 4 = \boxed{46}$",
    r"\frac{84}{4} = 23",
    "52 plus 18 equals 60.",
    "Total = 52 + 18\nTotal = 60",
    "Total = 52 + 18\n      = 60",
    "- 7 x 8 = 54",
    "$4,200 + $3,000 = $8,600",
    "0.1 + 0.2 = 0.5",
    "20% * 50 = 15",
    "(3 + 4) * 2 = 12",
    "1/2 + 1/3 = 2/5",
    "5 + 5 = 10 and then 10 * 3 = 40.",
    "It is about 7 * 1.5 = 12.5 kg.",
    "一共有52＋18＝60（个）。",
    "Итого 52 + 18 = 60 ракушек.",
    "<think>Fine.</think>52 + 18 = 60",
]
TRUE = [
    "52 + 18 = 70",
    "0.1 + 0.2 = 0.3",
    # Rounding and remainders
    "10 / 3 = 3.33",
    "20 / 3 = 6.67",
    "17 / 5 = 3 remainder 2",
    "17 ÷ 5 = 3 R 2",
    "17 / 5 = 4 buses",
    "17 / 5 = 3 2/5",
    "3.14 * 25 = 78.54",
    "That is about 48 * 21 = 1000.",
    "17÷5=3……2",
    # Units and percentages
    "1 hour + 30 minutes = 90 minutes",
    "2 * 0.25 = 50 cents",
    "2 feet + 6 inches = 30 inches",
    "12 / 15 = 80%",
    "50 + 20% = 60",
    "3/4 = 6 cups",
    "2 pens + 3 books = 13",
    "9:30 + 2:45 = 12:15",
    "11 am + 3 = 2 pm",
    "3 * 400 = 1.2 thousand",
    # Chains
    "3 + 4 = 7 * 2 = 14",
    "2 * (3 + 4) = 2 * 7 = 14",
    "4080 + 4080 / 2 = 4080 + 2040 = 6120",
    "6 / 1/2 = 12",
    # Parts of something larger
    "x + 3 + 4 = 10",
    "2x + 3 * 4 = 20",
    "Half of 8 + 2 = 6",
    r"\sqrt{9} + 16 = 19",
    r"\sqrt{9 + 16} = 5",
    r"\binom{5}{2} + 1 + 2 = 13",
    r"\log_2 8 + 1 = 4",
    r"\sin 30 + 1 = 1.5",
    r"1 + 2 + \cdots + 9 + 10 = 55",
    "1 + 2 + ... + 9 + 10 = 55",
    "5! / 2 = 60",
    "|3 - 5| = 2",
    r"\lfloor 7/2 \rfloor + 1 = 4",
    r"2^{10} - 1 = 1023",
    r"-2^2 + 1 = -3",
    r"f(2 + 1) = 9",
    r"a_1 + 2 = 7",
    r"2 + 2 = 2\sqrt{4}",
    r"3 \cdot 4 = 2^2 \cdot 3",
    r"\frac{1}{2} + \frac{1}{3} = \frac{5}{6}",
    r"\frac{180}{4} \cdot 2 = 90^\circ",
    r"0.\overline{3} \cdot 3 = 1",
    r"1.5 \times 10^{3} = 1500",
    r"12{,}000 + 500 = 12{,}500",
    # Other arithmetic, and what is not asserted
    r"5 + 4 = 2 \pmod 7",
    "In base 8, 5 + 4 = 11.",
    "Is 3 + 4 = 8?",
    "Then 1 + 1 = 3, which is false.",
    "That gives 2 + 3 = 6, a contradiction.",
    "3 + 4 != 8 and 3 + 4 <= 8 and 3 + 4 ≠ 8",
    # Code, thinking and other languages
    "```python\nassert not 2 + 2 == 5\nx[2 + 2] = 5\n```",
    "<think>52 + 18 = 60. No, it is 70.</think>52 + 18 = 70",
    "Das macht 1,5 + 2,5 = 4 Liter.",
    "Son 1.200 + 800 = 2.000 euros.",
    "Cela fait 1 200 + 800 = 2 000 euros.",
    "一共有52＋18＝70（个）。",
]


@pytest.mark.parametrize("text", FALSE)
def test_false_arithmetic_is_found(text):
    assert QualityRules(QUESTION).flaw(text) is Flaw.FALSE_ARITHMETIC


@pytest.mark.parametrize("text", TRUE)
def test_what_a_fair_reading_makes_true_is_no_error(text):
    assert QualityRules(QUESTION).flaw(text) is None


@pytest.mark.parametrize("question", ["Work modulo 10.", "Tom wrote 52 + 18 = 60. What went wrong?"])
def test_a_problem_may_have_an_arithmetic_of_its_own(question):
    assert QualityRules(question).flaw("52 + 18 = 60") is None


@pytest.mark.parametrize(
    ("flaw", "solution"),
    [
        (Flaw.EMPTY_BOX, "52 + 18 = 70\n\\boxed{}"),
        (Flaw.EMPTY_BOX, r"\boxed{ \text{ } } It is 70."),
        (Flaw.EMPTY_BOX, r"It is 70. \Boxed{}"),
        (Flaw.EMPTY_BOX, "It is 70. <answer> </answer>"),
        (Flaw.EMPTY_BOX, "It is 70.\n\n**Final answer:**"),
        (Flaw.EMPTY_BOX, "It is 70. Now put your final answer in the box."),
        (Flaw.LOOP, "So Ana has 70 shells in her bag.\n" * 3),
        (Flaw.LOOP, "".join(f"Step {n}: Count all the shells again.\n" for n in range(4)) + "70"),
        (Flaw.LOOP, "It is " + "very " * 100 + "clearly 70."),
        (Flaw.LOOP, "<think>" + "Wait, let me add them again. " * 5 + "</think>70"),
        (Flaw.LOOP, "```\n" + "So Ana has 70 shells in her bag.\n" * 3),
        (Flaw.CONTRADICTING_ENDING, r"The answer is \boxed{70}. So Ana has 34 shells."),
        (Flaw.CONTRADICTING_ENDING, "52 + 18 = 70\n70 + 18 = 88\nThe answer is 70."),
        (Flaw.DEAD_END, "52 - 18 = 34\n52 + 18 = 70\nThe answer is 70."),
        (Flaw.DEAD_END, "52 + 18 = 70\n70 - 18 = 52\n52 + 18 = 70\nThe answer is 70."),
    ],
)
def test_each_flaw_is_named(flaw, solution):
    assert QualityRules(ASKED, "70").flaw(solution) is flaw


@pytest.mark.parametrize(
    "solution",
    [
        r"\boxed{70}",
        "Is it 52 + 18 = 70? The tens: 50 + 10 = 60. The ones: 2 + 8 = 10. And 60 + 10 = 70. So 52 + 18 = 70.",
        "**Step 1.** Add the tens: $50 + 10 = 60$.\n\n**Step 2.** And the ones: $2 + 8 = 10$.\n\n"
        "\\[\n60 + 10 = 70\n\\]\n\n### Final answer:\n\\[\n\\boxed{70}\n\\]",
        "52 + 18 = 70, so the answer is \\boxed{70}.\n\nCheck: 70 - 18 = 52.",
        "Let s be the total. Then s - 18 = 52, and 2s = 104 + 36 = 140. Hence \\boxed{70}.",
        "\\begin{align*} 2^6 &= 64 \\\\ 2^7 &= 128 \\end{align*} It lies between them: \\boxed{70}.",
        "<think>I should use \\boxed{}. 52 - 18 = 34? No. Add them. Add them. So 71. No.</think>\\boxed{70}",
        "```python\n" + "total = total + shells.pop()\n" * 9 + "```\nIt prints \\boxed{70}.",
        "[asy]\n" + 'label("A shell", (0, 0), N);\n' * 9 + "[/asy]\nThere are \\boxed{70}.",
        "\\begin{pmatrix}\n" + "0 & 0 & 0 & 0 & 0 & 1 \\\\\n" * 9 + "\\end{pmatrix}\nSo \\boxed{70}.",
        "".join(f"Case {n}: she finds {n} shells.\nThat does not fit the story.\n" for n in range(18)) + "\\boxed{70}",
        "她原来有52个，又找到18个。52+18=70（个）。\n答：她现在有70个。",
        "Ana tiene 52 + 18 = 70 conchas. La respuesta es \\boxed{70}.",
    ],
)
def test_a_sound_solution_has_no_flaw(solution):
    assert QualityRules(ASKED, "70").flaw(solution) is None


@pytest.mark.parametrize(
    ("question", "flaw"),
    [
        ("What is the largest number that 52 and 18 can make?", None),
        ("Of the sum and the difference of 52 and 18, which is above 50?", None),
        ("Take the sum and the difference of 52 and 18. Say which is above 50.", None),
        ("Ana has 52 shells, which she keeps in a jar. She finds 18 more. How many has she now?", Flaw.DEAD_END),
        ("Ana harvests 52 pears near a forest, and 18 for a contest. How large is her harvest?", Flaw.DEAD_END),
    ],
)
def test_only_a_choice_among_cases_may_calculate_what_it_does_not_use(question, flaw):
    assert QualityRules(question, "70").flaw("52 - 18 = 34\n52 + 18 = 70\nThe answer is 70.") is flaw


@pytest.mark.parametrize(
    ("instruction", "follows", "does_not"),
    [
        (r"Put it in \boxed{}.", r"So \boxed{70}.", r"<think>\boxed{70}</think>So 70."),
        ("Reply in <answer></answer> tags.", "<answer>70</answer>", "<answer>70"),
        ("End with '#### ' and the number.", "So.\n#### 70", "#### Working\nIt is 70."),
        ('End with "Answer: N".', "**Answer:** 70", "It is 70."),
        ('Finish with "The answer is N".', "So the answer is 70.", r"\boxed{70}"),
    ],
)
def test_the_format_is_the_one_that_the_prompt_asks_for(instruction, follows, does_not):
    rules = QualityRules(f"{QUESTION} {instruction}")
    assert rules.follows_format(follows) and not rules.follows_format(does_not)
    assert QualityRules(QUESTION).follows_format(does_not)


@pytest.mark.parametrize(
    "repeated",
    [
        *["=", "1", " ", "\n", "(", ".", "```", "[asy]", r"\boxed{", r"\boxed ", "<answer>", "#### ", "answer: "],
        "which ",
        *["{n}+", "{n} + 1 = 0. ", "{n}=", "w{n} ", "So {n} is. ", "x = {n} + 1\n", "9^9^9^{n} = 1. ", "#### {n} "],
    ],
)
def test_a_long_text_is_read_quickly_as_a_solution_and_as_a_prompt(repeated):
    """To read the whole text again for each piece would take minutes. Equations are the dearest to read."""
    count = 1000 if " = " in repeated else 200_000 // len(repeated)
    text = "".join(repeated.replace("{n}", str(n)) for n in range(count))[:200_000] + "!"
    start = time.process_time()
    for rules in (QualityRules(r"Use \boxed{}, <answer> or '####'.", "77"), QualityRules(text, "77")):
        assert rules.flaw(text) in (None, *Flaw) and len(rules.look(text)) == 2
        rules.false_arithmetic(text)
    assert time.process_time() - start < 10
