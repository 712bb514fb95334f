"""Seeded random answers in the shapes that the references of competition and school problems have."""

import random
import re

import pytest

from trl_search import check_answer

# Capitals are filled in with different numbers. The first of each row is the reference, and the rest say the same.
SHAPES = [
    ["P", "P.0", "x = P", r"\text{P}", r"P \text{ ways}", r"\frac{P}{1}"],
    ["-P.Q1", "−P.Q1", "-P.Q10"],
    [r"P,\!Q00", "PQ00", "P,Q00", "P{,}Q00", r"P\,Q00"],
    [r"\frac{P}{Q}", "P/Q", r"\dfrac PQ", r"\frac{P0}{Q0}"],
    [r"P\frac{1}{Q}", "P 1/Q", r"P + \frac1Q"],
    [r"P\sqrt{Q} + R", r"R+P\sqrtQ", "P√Q + R"],
    [r"\frac{P\pi}{Q}", r"P\pi/Q", r"\frac{P}{Q}π"],
    ["P - Qi", "-Qi+P"],
    ["Px^2 - Qxy + R", "R - Q xy + P x^{2}", "Px² − Qyx + R"],
    ["(a+P)(b-Q)", r"\left(b - Q\right)\left(a + P\right)"],
    ["y = Px + Q", "y=Q+Px", "y - Px = Q"],
    ["Px - Qy + Rz = 0", "Px + Rz = Qy"],
    [r"x \ge P", "x >= P", "x ≥ P", r"P \leq x"],
    [r"-P < x \le Q", r"-P<x\leq Q", "(-P, Q]"],
    ["(P, -Q, R)", r"\left( P,-Q,R \right)"],
    [r"(-\infty, -P) \cup [Q, \infty)", "[Q,∞) ∪ (-∞,-P)"],
    ["P, -Q, R", "R, P, -Q", r"x=P \text{ or } x=-Q \text{ or } x=R", r"\{P, R, -Q\}"],
    [r"P \pm \sqrt{Q}", r"P - \sqrt{Q}, P + \sqrt{Q}"],
    [r"\begin{pmatrix} P \\ -Q/R \end{pmatrix}", r"\begin{bmatrix}P\\-\frac{Q}{R}\end{bmatrix}"],
    [r"P0^\circ", "P0°", r"P0 \text{ degrees}"],
    [r"P \text{ cm}^2", "P cm²", "P square centimeters", r"P\,\mathrm{cm^{2}}"],
    [r"P\pi \text{ km}", r"Pπ \text{ kilometres}"],
    [r"P\%", "P percent", "P%"],
    ["P01_{Q}", "P01_Q"],
]
FRAMES = [
    r"So \boxed{%s}.",
    "The answer is $%s$.",
    "<answer>%s</answer>",
    "**Final answer:** %s",
    r"Thus we get \(%s\).",
]
CHANGES = {
    "sign": [(r"(?<!\^)-|−", "+"), (r"\+", "-"), (r"^(?=\d|\\d?frac)", "-"), (r"\\pm", "+")],
    "term": [("$", " + 1"), ("$", " - ab"), ("$", r" \text{ or } 11"), ("^", "11, "), (r"(?<=[1-9])$", " xy")],
    "relation": [("(?<![<>])=", "<"), ("(?<![<>])=", "!="), (r"\\[gl]eq?\b|>=|≥", "<"), (r"\]", ")"), (r"\[", "(")],
    "unit": [("cm|centimeters", "mm"), ("km|kilometres", "kg"), (r"\^2$|²$|square ", ""), ("degrees", "radians")],
}


def fill(shape, rng):
    numbers = dict(zip("PQR", rng.sample("2357", 3), strict=True))
    return [re.sub("[PQR]", lambda name: numbers[name[0]], spelling) for spelling in shape]


def changed(answer, rng):
    """One wrong answer for each kind of change that applies."""
    digit = rng.choice(list(re.finditer("[1-7]", answer)))
    yield f"{answer[: digit.start()]}{int(digit[0]) + 1}{answer[digit.end() :]}"
    for changes in CHANGES.values():
        if possible := [change for change in changes if re.search(change[0], answer)]:
            pattern, replacement = rng.choice(possible)
            yield re.sub(pattern, replacement.replace("\\", r"\\"), answer, count=1)


@pytest.mark.parametrize("shape", SHAPES, ids=[shape[0] for shape in SHAPES])
def test_respelling_keeps_the_verdict_and_any_change_loses_it(shape, seed=0):
    rng = random.Random(f"{seed}{shape}")
    reference, *others = fill(shape, rng)
    for answer in (reference, *others):
        for frame in FRAMES:
            assert check_answer(frame % answer, reference), (frame % answer, reference)
        for wrong in changed(answer, rng):
            solution = rng.choice(FRAMES) % wrong
            assert not check_answer(solution, reference), (solution, reference)
