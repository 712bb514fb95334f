"""No answer is accepted on a part of it, and none is rejected for its spelling. All cases are model-written."""

import pytest

from trl_search import check_answer
from trl_search.answers.options import options_in
from trl_search.answers.reference import read_reference
from trl_search.errors import BadProblem


def table(rows):
    """Each row is an answer, `==` or `!=`, and a reference, with two spaces between them."""
    cells = [row.strip().split("  ") for row in rows.strip().splitlines()]
    return [(given.replace("¶", "\n"), reference, {"==": True, "!=": False}[sign]) for given, sign, reference in cells]


PRODUCTS = r"""
    5 - ab  !=  5
    7 + xyz  !=  7
    3 abc  !=  3
    9 - at  !=  9
    \frac{1}{2} mg  !=  \frac12
    \frac{1}{2} at^2  !=  \frac12
    \frac{1}{3} lwh  !=  \frac13
    \frac{\sqrt{3}}{4} s^2  !=  \frac{\sqrt3}{4}
    2\pi rh  !=  2\pi
    \frac{3}{2} nRT  !=  1.5
    4 xy  !=  4
    4 theta  !=  4
    2\mathrm{i}  !=  2
    R - r  !=  r - R
    ax + by  ==  by+ax
    a^2 + ab + b^2  ==  b^2+ab+a^2
    \frac{1}{2} at^2  ==  \frac{at^2}{2}
    \frac12 mg  ==  \frac{mg}{2}
    u + at  ==  at + u
    2 m  ==  m + m
    mgh  ==  hmg
    2\pi rh  ==  2 h r \pi
    x**2  ==  x^2
    2(3)  !=  5
    3(4)  ==  12
    (3)(4)(5)  ==  60
    2\left(\frac12\right)  ==  1
    2(\frac12)  !=  2.5
    \frac{4}{2}(3)  !=  5
    2\sqrt{4}  ==  4
    -2(3)  ==  -6
    2\frac12 + x  ==  x + 2.5
    12 5  !=  17
    12 5  !=  60
    12 5  !=  125
    3 400  ==  3400
    2**3  !=  23
"""
EQUATIONS = r"""
    n >= 5  !=  5
    n <= 5  !=  5
    n != 5  !=  5
    n ≠ 5  !=  5
    n \not= 5  !=  5
    x=4 \text{ and } x=5  !=  5
    x=4; x=5  !=  5
    x=4 \quad x=5  !=  5
    x=4 \\ x=5  !=  5
    x=4 \lor x=5  !=  5
    x=5, y=5  !=  5
    0 < x = 5  !=  5
    x^2+y^2=25  !=  25
    2x=10  !=  10
    xy = 6  !=  6
    x \equiv 5 \pmod 7  !=  5
    0=1  !=  1
    \cos(x) = 1  !=  1
    \begin{cases}x=1\\y=2\end{cases}  !=  2
    y = 5  !=  x = 5
    0  !=  5x-7y+4=0
    x_1 = 5  ==  5
    f(2) = 5  ==  5
    AB = 5  ==  5
    \angle ABC = 50^\circ  ==  50
    \theta = \frac{\pi}{3}  ==  \pi/3
    \text{Area} = 12  ==  12
    A = \pi r^2 = 25\pi  ==  25\pi
    3 \times 4 = 12  ==  12
    2x = 10 \implies x = 5  ==  5
    x \approx 3.14  ==  3.14
    \frac13 \approx 0.33  ==  1/3
    5  ==  x=5
    (x+1)^2 = x^2+2x+1  ==  x^2+2x+1
    (x+2)^2 = x^2+2x+1  !=  x^2+2x+1
    n >= 5  ==  n \geq 5
    n > 5  !=  n \geq 5
    x > 5  ==  (5, \infty)
    [-2,7]  ==  x \in [-2,7]
    -2 \le x \le 7  ==  x \in [-2,7]
    2x - y + 3 = 0  ==  y = 2x+3
    -x+2y=4  ==  x-2y+4=0
    x-2y=4  !=  x-2y+4=0
    r=s\begin{pmatrix}1\\0\\3\end{pmatrix}  !=  r=s\begin{pmatrix}1\\0\\2\end{pmatrix}
    r=s\begin{bmatrix}1\\4/2\end{bmatrix}  ==  r=s\begin{bmatrix}1\\2\end{bmatrix}
    v=\begin{pmatrix}1\\2\end{pmatrix}  ==  \begin{pmatrix}1\\2\end{pmatrix}
    x+y=\begin{pmatrix}1\\2\end{pmatrix}  !=  x+y=\begin{pmatrix}1\\3\end{pmatrix}
"""
LISTS = r"""
    x=2 \text{ or } x=-3  ==  -3, 2
    2 \text{ and } -3  ==  -3 or 2
    x_1=2, x_2=-3  ==  \{-3, 2\}
    \pm 3  ==  3 or -3
    1+\sqrt5, -2, 1-\sqrt5  ==  \{1\pm\sqrt{5},-2\}
    x=1或x=3  ==  1, 3
    1, 2, \text{ or } 3  ==  3,2,1
    135^\circ, 45^\circ  ==  45,135
    1 \text{ or } 4  !=  1 or 3
    1  !=  1 or 3
    1, 3, 5  !=  1 or 3
    1, 1, 3  !=  1, 3, 3
    1, 2, 3, \ldots  !=  1, 2, 3
    x=1, y=2  ==  (1,2)
    y=1, x=2  !=  (1,2)
    x=2, y=1  !=  x=1, y=2
    (x,y)=(1,2)  ==  (1,2)
    (1,2)+(3,4)  !=  (1,2)
    (3,4), (1,2)  ==  (1,2), (3,4)
    (1, 10^{-20})  !=  (1, 10^{-21})
    x<1 \text{ or } x>3  ==  (-\infty,1)\cup(3,\infty)
    x<1 \text{ and } x>3  !=  x<1 or x>3
    0.5 \text{ or } \frac12  ==  1/2
    C, A  ==  AC
    \text{A and D}  ==  A, D
    (B)(D)  ==  B、D
    ABD  ==  A, B, D
    \{A, C\}  ==  AC
    \text{bad}  ==  BAD
    \text{TV}  ==  tv
    A  !=  AC
    A, B, C  !=  AC
    A \text{ or } C  !=  AC
    BACD  !=  ABCD
    A, B, C, D  !=  B, D, A, C
"""
UNITS = r"""
    12 \text{ N}  ==  12
    12 N  ==  12
    9.8\,\mathrm{m/s^{2}}  ==  9.8
    3\,\text{kg}\cdot\text{m}/\text{s}  ==  3
    8.3 \text{ J/(mol K)}  ==  8.3
    5\,\Omega  ==  5
    5\,\mu\text{F}  ==  5
    2 \text{ Gy}  ==  2
    25^\circ\text{C}  ==  25
    25^\circ\text{C}  ==  25 degrees Celsius
    \frac{\pi}{3} \text{ rad}  ==  \pi/3
    3\sqrt2 \text{ m}  ==  \sqrt{18}
    9\pi \text{ square units}  ==  9\pi
    4\pi  ==  4\pi \text{ cm}^2
    5 \text{ square meters}  ==  5 m^2
    864 \text{ in}^2  ==  864 \mbox{ inches}^2
    60 \text{ mph}  ==  60 miles per hour
    5 \text{ kilojoules}  ==  5 kJ
    5平方厘米  ==  5 cm²
    12  ==  12 (pencils)
    1 \text{ box}  ==  1 (boxes)
    \$7.50  ==  7.5 (dollars)
    3/4  ==  0.75 (cups of flour)
    40  ==  40 (square feet)
    7  ==  7 (m)
    12  ==  12 (boys and girls)
    12  ==  12 (dozens)
    5'  ==  5
    12\%  ==  12 (%)
    12\,\mathrm{N \cdot m}  ==  12
    12  !=  12 (or more)
    12 \text{ (wrong)}  !=  12
    13  !=  12 (pencils)
    12  !=  12 (x)
    5 \text{ m/s}  !=  5 \text{ m/s}^2
    5 \text{ m}  !=  5 \text{ m}^2
    5 \text{ mW}  !=  5 \text{ MW}
    5 \text{ Gy}  !=  5 \text{ Sv}
    5 \text{ furlongs}  !=  5 m
    5 \text{ red apples}  !=  5 green apples
    5 \text{ cm}^2 - ab  !=  5
    5 \text{ apples}  !=  5 oranges
    25^\circ F  !=  25°C
    \$5  !=  5 \text{ cents}
    5\%  !=  5 cm
    4\pi \text{ cm}  !=  4\pi \text{ m}
    5 \text{ or more}  !=  5
    5 \text{ dozen}  !=  5
    2 \text{ thirds}  !=  2
    5 \text{ if } n \text{ is even}  !=  5
    \text{at most } 5  !=  5
    \text{all integers except } 5  !=  5
    \text{multiples of } 5  !=  5
    3\text{ h } 20\text{ min}  !=  2 h 30 min
"""
NOTATION = r"""
    101_2  !=  101_3
    101_{2}  ==  101_2
    (101)_2  ==  101_2
    101  ==  101_2
    101_{\text{two}}  ==  101_2
    101_2  !=  101
    101_2 + 1  !=  102
    1234567  ==  1,\! 234,\! 567
    12\,500  ==  12500
    12\ 500  ==  12{,}500
    0.\overline{3}  ==  1/3
    0.1\overline{6}  ==  \frac16
    -1.\overline{27}  ==  -\frac{14}{11}
    0.\dot{1}4285\dot{7}  ==  1/7
    0.333\ldots  ==  1/3
    \frac23  ==  0.\bar6
    0.\overline{6}  !=  0.6
    0.333\ldots  !=  0.333
    9:05 \text{ a.m.}  ==  9:05 AM
    9:05am  ==  09:05 A.M.
    9:05 \text{ p.m.}  !=  9:05 AM
    f'(x)  !=  f(x)
    10^{-20}x  !=  10^{-21}x
    \text{(C) } \frac12  ==  0.5
    C) 17  ==  17
    \textbf{(C)}\ 18  !=  17
    0.5  ==  \textbf{(C)}\ \frac12
    C  ==  C. 17
    C  ==  C.17
    \text{Paris}  ==  (C) Paris
    \text{(C) Paris}  ==  Paris
    D  !=  C) 17
    18  !=  C) 17
    \textbf{(C)}\ 18  !=  C) 17
    \textbf{(D)}\ 17  !=  C) 17
    \text{No}  ==  No. That would force $0=1$.
    \text{False}  ==  No, since 7 is prime.
    7  !=  No, since 7 is prime.
    \text{Yes}  !=  Yes, 12
"""
SOLUTIONS = r"""
    So the result is 5 - ab.  !=  5
    So the result is $x^2 - xy$.  ==  x^2-xy
    So we need n >= 5.  !=  5
    The line is 3x - 4y = 12.  !=  12
    So x = 4 and x = 6.  !=  6
    The roots are 4 and 6.  !=  6
    The roots are 4 and 6.  ==  6, 4
    Therefore x = 4 or x = 6.  ==  4, 6
    The sum of 4 and 6 is 10.  ==  10
    Since 72 = 8 * 9, we have x = 2.  !=  72
    It is 12, or 6 + 7 = 13.  !=  13
    After 3 days, 15 apples are left.  ==  15
    The answer is 5 + the width.  !=  5
    The answer is the width + 5.  !=  5
    The answer is one third.  !=  1
    The answer is at least 5.  !=  5
    So the force is 12 N.  ==  12
    So the area is 5 square meters in all.  !=  5 cm^2
    So the rope is 5 furlongs long.  !=  5 m
    She has 9 red apples left.  ==  9 (apples)
    So he has 12 kg - 3 kg = 9 kg left.  ==  9
    The answer is 2:15 p.m.  ==  2:15 PM
    Is it 12? I wonder.  !=  12
    Итого получается 18 яблок.  ==  18
    Ответ: 18 или 19  !=  19
    Ответ: не 18  !=  18
    La respuesta es 18.  ==  18
    Die Antwort lautet 18.  ==  18
    答えは18です。  ==  18
    정답은 18개입니다.  ==  18
    इसलिए उत्तर 18 है।  ==  18
    উত্তর হল ১৮।  ==  18
    إذن الإجابة هي 18  ==  18
    Η απάντηση είναι 18.  ==  18
    คำตอบคือ18บาท  ==  18
    It is <|begin_of_box|>\frac{1}{2}<|end_of_box|>, from 3 of 6.  ==  0.5
    <|begin_of_box|>B<|end_of_box|>  ==  B
    <|begin_of_box|>4<|end_of_box|> or <|begin_of_box|>7<|end_of_box|>  !=  7
    So \boxed{t=2}.¶¶**Answer:** (D) it halves  ==  D
    So \boxed{t=2}.¶¶Final answer: B. It halves.  ==  B
    First \boxed{6}.¶¶Final answer: Tom has 18 pens.  ==  18
    First \boxed{6}.¶¶Final answer: Tom has 18 pens.  !=  6
    First \boxed{6}.¶¶The answer is $6\sqrt2$.  !=  6
    So \boxed{6}.¶¶Answer: Tom has 6 pens after 3 days.  ==  6
    So \boxed{6.25}. The answer is rounded to 2 places.  ==  6.25
    The answer is 74.¶¶Your answer should be written in a box.  ==  74
    The answer is 74. I hope this answer is helpful!  ==  74
    The answer is 74. On reflection, the answer is undefined.  !=  74
    So $\boxed{12} + 5 = 17$.  !=  12
    So $\boxed{12} + 5 = 17$.  ==  17
    Then 2 \times \boxed{12} = 24 in all.  !=  12
    It is \boxed{3}\sqrt{2}.  !=  3
    It is \frac{\boxed{3}}{4}.  !=  3
    It is \boxed{12} or 13.  !=  12
    It is not \boxed{12}.  !=  12
    So 5 + 7 = \boxed{12}.  ==  12
    - **\boxed{12}**  ==  12
    [THINK]\boxed{3}? No.[/THINK]It is 4.  !=  3
    <|channel>thought¶It is \boxed{3}  !=  3
    <|channel|>analysis<|message|>\boxed{3}<|end|><|start|>assistant<|channel|>final<|message|>4<|return|>  ==  4
"""


@pytest.mark.parametrize(
    ("given", "reference", "right"),
    [row for rows in (PRODUCTS, EQUATIONS, LISTS, UNITS, NOTATION) for row in table(rows)],
)
def test_a_boxed_answer_is_judged_whole(given, reference, right):
    assert check_answer(rf"So \boxed{{{given}}}.", reference) is right


@pytest.mark.parametrize(("solution", "reference", "right"), table(SOLUTIONS))
def test_an_answer_among_words_is_judged_whole(solution, reference, right):
    assert check_answer(solution, reference) is right


@pytest.mark.parametrize(
    ("solution", "reference", "question"),
    [
        (r"\boxed{a + b = 12}", "12", "If $a = 5$ and $b = 7$, find $a+b$."),
        (r"\boxed{101_2}", "101", "Write 5 in base 2."),
        ("She must score at least 9 points.", "9", "What is the minimum that she can score?"),
        ("She eats 7 dozen eggs.", "7", "How many dozens of eggs does she eat?"),
    ],
)
def test_the_question_may_ask_for_what_is_otherwise_only_a_part(solution, reference, question):
    assert check_answer(solution, reference, question=question)
    assert not check_answer(solution, reference)


LISTINGS = [
    "What is 2/4?\nA. 2\nB. $\\frac12$\nC. 4\nD. none of these\n\nPut your answer in \\boxed{}.",
    r"What is 2/4? (A) 2 (B) \frac12 (C) 4 (D) none of these",
    r"What is 2/4? $\textbf{(A)}\ 2 \qquad\textbf{(B) }\frac12"
    r"\qquad\textbf{(C)}\ 4\qquad\textbf{(D)}\ \text{none of these}$",
    r"What is 2/4? a ) 2 , b ) \frac12 , c ) 4 , d ) none of these",
    r"2/4是多少？A．2 B．\frac12 C．4 D．none of these",
    "Start at point A. What is 2/4?\nA: 2\nB: \\frac12\nC: 4\nD: none of these",
]


@pytest.mark.parametrize("question", LISTINGS)
def test_an_option_in_the_question_counts_by_letter_and_by_value(question):
    assert options_in(question) == ("2", r"\frac{1}{2}", "4", "none of these")
    for reference in ("B", "1/2"):
        for solution in (r"\boxed{B}", r"\boxed{0.5}", r"\boxed{\text{(B) } 0.5}", "So it is (B).", "So we get 0.5."):
            assert check_answer(solution, reference, question=question), (solution, reference)
        for solution in (r"\boxed{C}", r"\boxed{4}", r"\boxed{(C) 0.5}", r"\boxed{(B) 4}", r"\boxed{(B) 7}", "B or C"):
            assert not check_answer(solution, reference, question=question), (solution, reference)
    assert check_answer("The answer is D.", "None of these", question=question)


def test_an_options_value_counts_in_any_spelling():
    choices = [r"$\frac12$", r"$\sqrt{8}$", r"$24 \mathrm{~cm}$", "(1, 2)", "[1, 2]"]
    for value, letter in zip(["0.5", r"2\sqrt2", "24", "(1,2)", "[1,2]"], "ABCDE", strict=True):
        assert [pick for pick in "ABCDE" if check_answer(rf"\boxed{{{value}}}", pick, choices=choices)] == [letter]


@pytest.mark.parametrize(
    "question",
    [
        "A train leaves town A. It passes town B. It stops in town C. How far did it go?",
        "(a) Find x. (b) Find y. (c) Add them.",
        "If P(A) = 0.2 and P(B) = 0.5, find P(C).",
        "",
    ],
)
def test_other_letters_in_a_question_are_not_options(question):
    assert options_in(question) == ()


@pytest.mark.parametrize(
    "proof",
    [
        "Suppose that it is rational. Then both terms are even, a contradiction. So the root of 2 is irrational.",
        "We use induction on the number of points. The base case is clear, and each step adds 1.",
        "Expand both squares and cancel the mixed terms. Hence $a^2 + b^2 = c^2$.",
        "A square is never negative, and we may add two of them. Therefore $x^2 + y^2 \\ge 0$.",
        "One of any three consecutive integers is a multiple of three. So the product is divisible by 3.",
        "Both limits agree with the value of the function. Thus $f$ is continuous at 0.",
        "Pair each term with its opposite, and they cancel. So the sum is 0 for every n.",
        "The angles lie on one line, so together they make 180 degrees. $\\blacksquare$",
    ],
)
def test_a_proof_is_no_reference(proof):
    with pytest.raises(BadProblem, match="no final answer"):
        read_reference(proof)


@pytest.mark.parametrize(
    ("reference", "text", "kind"),
    [
        ("No. That would force $0=1$.", "No", "yes_no"),
        ("Yes, it does", "Yes, it does", "yes_no"),
        ("12 (pencils)", "12 (pencils)", "math"),
        ("We add the two weights.\nSo she carries 40 + 5 = 45 kg of milk.", "45", "math"),
        ("No solution", "No solution", "words"),
    ],
)
def test_the_bare_answer_of_a_reference(reference, text, kind):
    assert (read_reference(reference).text, read_reference(reference).kind) == (text, kind)


@pytest.mark.parametrize(
    ("solution", "right", "wrong"),
    [
        (r"So \boxed{5} million.", "5000000", "5"),
        (r"So $\boxed{5}$ million people", "5,000,000", "5"),
        (r"It takes \(\boxed{5}\) minutes.", "5 min", "5 hours"),
        (r"So \boxed{5} km/h.", "5", "5 m/s"),
        (r"共 \boxed{5} 万元。", "50000", "5"),
        (r"There are \boxed{5} in total.", "5 cm", "6"),
        (r"Step 3 - \boxed{5}", "5", "-2"),
    ],
)
def test_a_scale_or_a_measure_after_the_box_is_part_of_the_answer(solution, right, wrong):
    assert check_answer(solution, right) and not check_answer(solution, wrong)


@pytest.mark.parametrize(
    "reference", ["#DIV/0!", "N/A", "Suppose not. That is absurd. So the gcd is 1 and the claim follows."]
)
def test_a_spreadsheets_error_or_an_argument_is_no_reference(reference):
    with pytest.raises(ValueError, match="reference"):
        check_answer(r"\boxed{1}", reference)
