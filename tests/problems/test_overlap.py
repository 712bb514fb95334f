import io
import json
import os
import random
import subprocess
import sys
from collections import Counter
from itertools import combinations, product

import pytest
from PIL import Image

from trl_search.problems.config import ProblemConfig
from trl_search.problems.overlap import index as overlap
from trl_search.problems.overlap.index import CopyIndex, HeldOut
from trl_search.problems.overlap.sides import assign_sides
from trl_search.problems.overlap.wording import Wording
from trl_search.problems.problem import Problem
from trl_search.problems.reader import ProblemReader

STAMPS = "Omar had 14 stamps in his album. His aunt gave him 9 stamps. How many stamps does Omar have now?"
SHORT = "Lea has 4 figs. Lea eats 1. How many has Lea left?"
CHINESE = "小丽有18支铅笔，送给同学6支，小丽还剩多少支铅笔？"
METAL = "Which of these materials conducts heat best?"
PASSAGE = (
    "The ferry left the harbour at dawn with 40 passengers and 6 cars. Nadia sold the tickets while Victor steered "
    "through the fog. Near the lighthouse the engine stopped, and the boat drifted until a tug came out from the "
    "town. The passengers reached the island late in the afternoon, cold and hungry.\n\n"
)
TOLD = (
    "You are a careful tutor. Work through the following problem step by step. Do not use a calculator. End with a "
    "line that holds your final answer and nothing else.\n\n"
)
FOREIGN = "Lies alles genau durch und schreibe 2 oder 3 Sätze dazu, ohne ein Hilfsmittel zu benutzen.\n\n"

COPIES = {
    "a word added": (STAMPS, STAMPS.replace("9 stamps", "9 more stamps")),
    "a word added to a very short problem": ("What is 7 + 5?", "What exactly is 7 + 5?"),
    "a word added to three": ("Who wrote Emma?", "Who first wrote Emma?"),
    "a word changed": (STAMPS, STAMPS.replace("aunt", "uncle")),
    "a name and its pronouns": (STAMPS, STAMPS.replace("Omar", "Ines").replace("His", "Her").replace("him", "her")),
    "a name in all its places": (SHORT, SHORT.replace("Lea", "Mary Ann")),
    "a name in one place": (SHORT, SHORT.replace("Lea", "Bo", 1)),
    "a name without numbers": ("Ivo is taller than Jan. Who is shorter?", "Max is taller than Jan. Who is shorter?"),
    "a name, a word and an instruction": (STAMPS, TOLD + STAMPS.replace("Omar", "Kim").replace("his", "his old")),
    "dollars": ("What is 7 + 5?", "What is $7+5$?"),
    "brackets": (SHORT, SHORT.replace("4", r"\(4\)").replace("figs", r"\text{figs}")),
    "a fraction": ("Find 1/2 × 8.", r"Find $\dfrac{1}{2} \times 8$."),
    "a bare fraction": ("Find ½ of x² when x = 4.", r"Find $\frac12$ of $x^{2}$ when $x=4$."),
    "a sum in a fraction": ("Solve (x+1)/2 ≤ 3.", r"Solve \[\frac{x+1}{2} \le 3.\]"),
    "spaced punctuation": (
        "Al's rope is 1,200 m. He cuts 7 m. How long?",
        "Al 's rope is 1200.0 m . He cuts 7.0 m . How long ?",
    ),
    "number words": ("Add 25 pens to 7 pens.", "Add twenty-five pens to seven pens."),
    "an instruction longer than the problem": ("What is 7 + 5?", TOLD + "What is 7 + 5?"),
    "an unknown instruction": ("What is 7 + 5?", FOREIGN + "What is 7 + 5?"),
    "an instruction in the same sentence": ("What is 7 + 5?", "Tell me quickly what is 7 + 5"),
    "two instructions": (TOLD + SHORT, f"Question: {SHORT} Round your answer to 2 places.\nAnswer:"),
    "two unknown instructions": (f"Lies alles genau.\n{SHORT}", f"{SHORT} Sois bref et précis."),
    "within a longer problem": (STAMPS, f"{PASSAGE}{STAMPS} And how many after he sells 3?"),
    "options added": (METAL, f"{METAL}\nA. wool\nB. copper\nC. glass"),
    "options shuffled": (f"{METAL}\nA. wool\nB. copper\nC. glass", f"{METAL} (a) glass (b) wool (c) copper"),
    "Chinese, a word added": (CHINESE, CHINESE.replace("送给", "已经送给")),
    "Chinese, a name": (CHINESE, CHINESE.replace("小丽", "欧阳明")),
    "Chinese, a name with a numeral": (CHINESE.replace("小丽", "张三"), CHINESE.replace("小丽", "李四")),
    "Chinese, short": ("小丽有3个梨，吃了1个，剩几个？", "阿宝有3个梨，吃了1个，剩几个？"),
    "Chinese, numerals and LaTeX": (CHINESE, CHINESE.replace("18", "十八").replace("6", "$6$")),
    "Chinese, two instructions": ("请解答下面的数学题：" + CHINESE, CHINESE + "请逐步推理，并给出答案。"),
    "Russian": (
        "У Маши было 5 груш. Маша съела 2. Сколько осталось?",
        "У Оли было 5 груш. Оля съела 2. Сколько осталось?",
    ),
    "Hindi": ("राम के पास ५ आम हैं। वह २ खाता है। कितने बचे?", "राम के पास 5 पके आम हैं। वह 2 खाता है। कितने बचे?"),
    "Japanese": (
        "りんごが5個あります。2個食べました。残りは何個？",
        "赤いりんごが５個あります。２個食べました。残りは何個？",
    ),
}

OTHERS = {
    "another number": ("What is 7 + 5?", "What is 7 + 6?"),
    "another operator": ("What is 7 + 5?", "What is 7 - 5?"),
    "another operation in words": ("What is the sum of 7 and 5?", "What is the product of 7 and 5?"),
    "one more term": ("What is 7 + 5?", "What is 7 + 5 + 3?"),
    "another order": ("What is 7 - 5?", "What is 5 - 7?"),
    "brackets": ("What is (7 + 5) * 2?", "What is 7 + 5 * 2?"),
    "a sign": ("Find the value of y if y + 4 = 9 in this case.", "Find the value of y if y + 4 = -9 in this case."),
    "a story with another number": (STAMPS, STAMPS.replace("14", "15")),
    "another number word": (STAMPS.replace("9", "nine"), STAMPS.replace("9", "ten")),
    "Chinese, another number": (CHINESE, CHINESE.replace("6", "七")),
    "a question about a name": ("What is the capital of Peru?", "What is the capital of Chile?"),
    "the same under one instruction": (TOLD + "Who wrote Emma?", TOLD + "Who wrote Ulysses?"),
    "the start of another problem": ("Find x.", "Find x if 2x = 10."),
    "one passage, another question": (PASSAGE + "Who sold the tickets?", PASSAGE + "Who steered the boat?"),
    "one passage, very short questions": (PASSAGE + "Why?", PASSAGE + "Who helped them?"),
    "one passage, another thing": (PASSAGE + "Where was the tug?", PASSAGE + "Where was the ferry?"),
    "one passage, another person": (PASSAGE + "What did Nadia do?", PASSAGE + "What did Victor do?"),
    "one passage, other orders": (
        PASSAGE + "Name the person who steered and explain your answer.",
        PASSAGE + "Describe the weather at dawn and explain your answer.",
    ),
    "one question, another passage": (
        "The soup was cold.\nIs that 1 star or 5?",
        "A fine view.\nIs that 1 star or 5?",
    ),
    "other options": ("Which is a metal?\nA. tin\nB. oak\nC. salt", "Which is a metal?\nA. wax\nB. zinc\nC. clay"),
    "other numbers as options": ("Which is odd?\nA. 2\nB. 4\nC. 7\nD. 8", "Which is odd?\nA. 2\nB. 4\nC. 9\nD. 8"),
}


def problem(text, images=(), id=""):
    return Problem(0, id, [{"role": "user", "content": text}], images=list(images))


def overlaps(test, train):
    return HeldOut([problem(test)]).overlaps(problem(train), "")


def read(texts, **options):
    return list(ProblemReader([{"question": text, "answer": 1} for text in texts], ProblemConfig(**options)))


def stories(count):
    return [
        f"A van carries {n} boxes to town. It unloads {n % 17} there. How many boxes remain?"
        for n in range(20, 20 + count)
    ]


@pytest.mark.parametrize(("one", "other"), COPIES.values(), ids=COPIES)
def test_a_near_copy_is_caught_whichever_is_the_test_problem(one, other):
    assert overlaps(one, other) and overlaps(other, one)


@pytest.mark.parametrize(("one", "other"), OTHERS.values(), ids=OTHERS)
def test_another_problem_is_kept_whichever_is_the_test_problem(one, other):
    assert not overlaps(one, other) and not overlaps(other, one)


def test_exclude_drops_a_problem_with_one_more_word(tmp_path):
    (tmp_path / "test.jsonl").write_text(json.dumps({"input": STAMPS.replace(".", " .")}))
    problems = read([COPIES["a word added"][1], SHORT], exclude=[str(tmp_path / "test.jsonl")])
    assert [bool(problem.skipped) for problem in problems] == [True, False]


def test_an_instruction_in_any_language_is_known_by_being_in_many_test_problems():
    index = CopyIndex(Wording(FOREIGN + text) for text in stories(30))
    found = [list(index.copies_of(Wording(f"{text}\nSois bref et précis."))) for text in stories(40)]
    assert found == [[n] for n in range(30)] + [[]] * 10


def test_a_problem_that_reads_as_an_instruction_does_not_exclude_its_whole_template():
    sentences = [f"The {a} saw a {b} today." for a, b in product(("cat", "old hen", "boy"), "mn op qr st".split())]
    held_out = HeldOut(problem(f"{text}\nIs that good English?") for text in [*sentences, "Be quiet."])
    assert not held_out.overlaps(problem("Rain fell upwards all night.\nIs that good English?"), "")
    assert held_out.overlaps(problem("Be quiet.\nIs that good English?"), "")


def test_what_is_filled_into_a_template_without_numbers_is_the_problem():
    names = [f"{a}{b}o {b.upper()}{a.lower()}u" for a, b in product("BDFGKL", "lmnrst")]
    texts = [f'Take the last letters of the words in "{name}" and join them.' for name in names]
    index = CopyIndex(map(Wording, texts[:24]))
    found = [list(index.copies_of(Wording(text.replace("and", "and then")))) for text in texts]
    assert found == [[n] for n in range(24)] + [[]] * 12


def test_a_follow_up_is_read_with_the_question_before_it():
    def conversation(question):
        turns = [("user", question), ("assistant", "3"), ("user", "Are you sure?")]
        return Problem(0, messages=[{"role": role, "content": text} for role, text in turns])

    held_out = HeldOut([conversation(SHORT)])
    assert held_out.overlaps(conversation(SHORT), "") and not held_out.overlaps(conversation(STAMPS), "")


def test_images_must_have_the_same_pixels_in_any_file_format():
    def picture(format, dot=0):
        image, file = Image.new("RGB", (300, 300), "white"), io.BytesIO()
        image.putpixel((dot, 0), (0, 0, 0))
        image.save(file, format)
        return [file.getvalue()]

    held_out = HeldOut([problem(STAMPS, picture("PNG")), problem(SHORT)])
    assert held_out.overlaps(problem(COPIES["a word added"][1], picture("BMP")), "")
    for text, images in [(STAMPS, picture("PNG", 1)), (STAMPS, []), (STAMPS, [b"broken"]), (SHORT, picture("PNG"))]:
        assert not held_out.overlaps(problem(text, images), "")


def test_very_long_problems():
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefgh", k=5)) + "." * (n % 12 == 11) for n in range(24_000)]
    text, edited = " ".join(words), " ".join([*words[:9000], "also", *words[9000:]])
    assert overlaps(f"{text} Who came first?", f"{FOREIGN}{edited} Who came first?")
    assert not overlaps(f"{text} Who came first?", f"{text} Who left last?")


@pytest.mark.parametrize("instruction", ["", FOREIGN])
def test_a_large_template_set_takes_few_comparisons_and_only_copies_match(instruction, monkeypatch):
    drills = [f"What is {a} {sign} {b}?" for a, b, sign in product(range(50), range(50), "+-")]
    random.Random(0).shuffle(drills)
    index, compared = CopyIndex(Wording(instruction + text) for text in drills[:4500]), []
    rule = overlap.are_near_copies
    monkeypatch.setattr(overlap, "are_near_copies", lambda *pair: compared.append(pair) or rule(*pair))
    found = [list(index.copies_of(Wording(instruction + text.replace("is", "then is")))) for text in drills[4000:]]
    assert found == [[n] for n in range(4000, 4500)] + [[]] * 500
    assert len(compared) < 20 * len(found)


def test_stored_wordings_give_every_match_in_any_process():
    texts = [*stories(50), *(STAMPS.replace("Omar", f"K{a}{b}") for a, b in product("aeiou", "lmnr"))]
    code = (
        "import json, sys; from trl_search.problems.overlap.index import CopyIndex, Wording\n"
        "first, *rest = (Wording(*item) for item in json.load(sys.stdin))\n"
        "print(list(CopyIndex(rest).copies_of(first)))"
    )
    wordings = [Wording.of(problem(text)) for text in [STAMPS, *texts]]
    env = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], input=json.dumps(wordings).encode(), env=env)
    assert json.loads(printed) == list(CopyIndex(wordings[1:]).copies_of(wordings[0]))
    assert sorted(json.loads(printed)) == list(range(50, 70))


def test_an_empty_test_set_excludes_nothing():
    assert not HeldOut([]).overlaps(problem(STAMPS), "")


def test_a_problem_without_copies_goes_by_its_id():
    problems = read(stories(200))
    expected = {p.id: "test" if int(p.id, 16) < 0.3 * 16**16 else "train" for p in problems}
    assert assign_sides([*problems, Problem(201, skipped="it has no question")], 0.3, {}) == expected


def test_near_copies_share_a_side_and_the_share_stays_near_test_size():
    originals = stories(300)
    copies = [[text.replace("van", "red van"), FOREIGN + text] for text in originals]
    problems = read(originals + sum(copies, []))
    sides = assign_sides(problems, 0.3, {})
    for n in range(300):
        assert sides[problems[n].id] == sides[problems[300 + 2 * n].id] == sides[problems[301 + 2 * n].id]
    assert 0.22 < Counter(sides.values())["test"] / 900 < 0.38


def test_no_problem_changes_sides_when_a_run_grows_or_test_size_changes():
    old, new = read(stories(60)), read(text.replace("town", "the town") for text in stories(120))
    earlier = assign_sides(old, 0.5, {})
    sides = assign_sides(new + old, 0.1, json.loads(json.dumps(earlier)))
    assert earlier.items() <= sides.items() and len(sides) == 180
    assert [sides[p.id] for p in new[:60]] == [earlier[p.id] for p in old]
    assert assign_sides(old[:5], 0.9, sides) == sides


def test_a_new_copy_of_problems_on_both_sides_is_left_out_for_good():
    first, second, both, other = problems = read([STAMPS, SHORT, f"{STAMPS}\n{SHORT}", f"{FOREIGN}{STAMPS}"])
    sides = assign_sides(problems, 0.5, {first.id: "test", second.id: "train"})
    assert sides == {first.id: "test", second.id: "train", both.id: None, other.id: "test"}
    assert assign_sides(problems, 0.5, sides) == sides


def test_a_long_chain_of_copies_neither_empties_a_side_nor_leaks():
    # Each problem lies in the two beside it, so that all 599 are one chain.
    parts = stories(300)
    problems = read(parts + [f"{a} {b}" for a, b in zip(parts, parts[1:], strict=False)])
    sides = [assigned[p.id] for assigned in [assign_sides(problems, 0.3, {})] for p in problems]
    assert sides.count("test") > 60 and sides.count("train") > 200
    for n, joined in enumerate(sides[300:]):
        assert joined == (sides[n] if sides[n] == sides[n + 1] else None)


def test_many_copies_of_one_problem_stay_together():
    names = [f"Z{a}{b}" for a, b in combinations("abcdefghijklmnop", 2)]
    problems = read([SHORT.replace("Lea", name) for name in names] + stories(50))
    sides = assign_sides(problems, 0.5, {})
    assert {sides[p.id] for p in problems[: len(names)]} in ({"train"}, {"test"})
