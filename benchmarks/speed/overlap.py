"""Near-copy detection: what it catches and wrongly drops on real sets, and its time and memory on large ones."""

import argparse
import hashlib
import random
import re
import resource
import time
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

from trl_search.problems.config import ProblemConfig
from trl_search.problems.overlap.index import HeldOut
from trl_search.problems.problem import Problem
from trl_search.problems.reader import ProblemReader

CHINESE = re.compile("[一-鿿]")
NAMES = ["Priya", "Oluwaseun", "Mateo", "Mary Jane"], ["李华", "王小刚", "小芸", "欧阳"]
WORDS = ["more", "really", "then", "also", "small"], ["又", "已经", "正好", "一共"]
# Instructions that go before a problem, and after it. Those for "report" had no part in making the rule.
BEFORE = {
    "tune": [
        "Solve the following math problem efficiently and clearly. The last line of your response should be of the "
        "form 'Answer: X'. Take a deep breath, and check each of the 3 or 4 steps twice before you go on.\n\n",
        "You are a patient tutor. Help the student with this one. ",
        "Question: ",
        "请仔细阅读下面的题目，并给出详细的解题过程。\n",
    ],
    "report": [
        "Below is an exercise from a school exam. Work it out on your own, without outside tools, and justify every "
        "claim. Marks are given for a clear method as well as for the right result.\n\n",
        "Answer the next question as well as you can: ",
        "### Task\n",
        "你是一位数学老师，请解决以下问题。\n",
    ],
}
AFTER = {
    "tune": [
        "\nPlease reason step by step, and put your final answer within \\boxed{}.",
        " Be brief. Reply with nothing but the result, rounded to 2 places if need be.",
        "\n\nRéponds en une seule phrase, sans détailler les calculs.",
        "请一步一步思考，最后写出答案。",
    ],
    "report": [
        " Let's think this through carefully.",
        "\n\nShow all work in at most 5 lines. Finish with #### and the result.",
        "\nExplica tu razonamiento paso a paso.",
        " 请把最终结果写在最后一行。",
    ],
}


def problem(text):
    return Problem(0, hashlib.sha256(text.encode()).hexdigest()[:16], [{"role": "user", "content": text}])


def read(path):
    return list(dict.fromkeys(p.text for p in ProblemReader(path, ProblemConfig(instruction="")) if not p.skipped))


def words(text):
    return list(re.finditer("[一-鿿]{2}" if CHINESE.search(text) else r"(?<!\S)[a-z]{2,}(?= )", text))


# Each change returns the changed text, or None if it does not apply.
def add_word(text, rng):
    if found := words(text):
        at, chinese = rng.choice(found).start(), bool(CHINESE.search(text))
        return text[:at] + rng.choice(WORDS[chinese]) + " " * (not chinese) + text[at:]
    return None


def drop_word(text, rng):
    word = rng.choice(words(text) or [None])
    return word and text[: word.start()] + text[word.end() :]


def change_name(text, rng):
    """In all its places. An English name is guessed: a word with a capital, before a verb or within a sentence."""
    pattern = r"小[明红华丽刚军芳强东林]|[王李张刘](?:老师|叔叔|阿姨|师傅)|妈妈|爸爸"
    pattern += r"|(?<=[a-z] )[A-Z][a-z]{2,}|\b(?!There|She|What|Which|How|Who)[A-Z][a-z]{2,}(?= (?:ha[sd]|is|\w+ed) )"
    name = re.search(pattern, text)
    return name and re.sub(f"{name[0]}(?![a-z])", rng.choice(NAMES[bool(CHINESE.search(name[0]))]), text)


def add_latex(text, rng):
    form = rng.choice(["${}$", r"\({}\)", r"$\text{{{}}}$"])
    changed = re.sub(r"\b(\d+)/(\d+)\b", r"\\frac{\1}{\2}", text.replace(r"\frac", r"\dfrac"))
    if "\\" not in text:
        changed = re.sub(r"\\frac\{\d+\}\{\d+\}|\d+(?:[.,]\d+)*", lambda match: form.format(match[0]), changed)
    return changed if changed != text else None


def add_instruction(text, rng, part):
    return rng.choice([rng.choice(BEFORE[part]) + text, text + rng.choice(AFTER[part])])


def shuffle_options(text, rng):
    question, *options = re.split(r"\n[A-J]\. ", text)
    rng.shuffle(options)
    return question + " ".join(f"({a}) {b}" for a, b in zip("ABCDEFGHIJ", options, strict=False)) if options else None


def name_and_word(text, rng):
    text = change_name(text, rng) or text
    return add_word(text, rng) or text


def change_number(text, rng):
    number = rng.choice(list(re.finditer(r"\d+", text)) or [None])
    return number and f"{text[: number.start()]}{int(number[0]) + 1}{text[number.end() :]}"


def count(held_out, texts):
    """How many of the texts overlap, and how many there are."""
    found = [held_out.overlaps(problem(text), "") for text in texts if text]
    return sum(found), len(found)


def measure(texts, part, rng):
    """Half of the texts are excluded. Their changed copies should be caught, and the other half should not."""
    test, others, usual = texts[::2], texts[1::2], BEFORE[part][0]
    held_out, instructed = HeldOut(map(problem, test)), HeldOut(problem(usual + text) for text in test)

    def changed(change):
        return [change(text, rng) for text in test]

    def told(texts):
        return [add_instruction(text, rng, part) for text in texts]

    for change in (add_word, drop_word, change_name, add_latex, shuffle_options):
        yield change.__name__.replace("_", " "), count(held_out, changed(change))
    yield "add instruction", count(held_out, told(test))
    yield "name, word and instruction", count(held_out, told(changed(name_and_word)))
    yield "instructions on the test set", count(HeldOut(map(problem, told(test))), test)
    yield "one instruction on the test set, others on the copies", count(instructed, told(test))
    alone = [count(HeldOut([problem(a)]), [b])[0] for a, b in zip(told(test), told(test), strict=True)]
    yield "instructions on both, a test set of one", (sum(alone), len(alone))
    yield "NOT COPIES: one number changed", count(held_out, changed(change_number))
    yield "NOT COPIES: the other half", count(held_out, others)
    yield "NOT COPIES: the same, one instruction on all", count(instructed, [usual + text for text in others])


def accuracy(args):
    table = defaultdict(dict)
    for path in args.paths:
        texts = read(path)
        random.Random(0).shuffle(texts)
        half = texts[::2] if args.part == "tune" else texts[1::2]
        for kind, counts in measure(half, args.part, random.Random(0)):
            table[kind][Path(path).parent.name] = counts
    print("| Caught |", " | ".join(next(iter(table.values()))), "| All |")
    for kind, pairs in table.items():
        caught, total = map(sum, zip(*pairs.values(), strict=True))
        cells = " | ".join(f"{a}/{b}" for a, b in pairs.values())
        print(f"| {kind} | {cells} | {caught / max(1, total):.1%} |")


def pair(args):
    caught, total = count(HeldOut(map(problem, read(args.test))), read(args.train))
    print(f"{caught:,} of {total:,} problems overlap.")


def generate(texts, seed, kind):
    """Endless made-up problems: a real set's sentences recombined, with new numbers, or sums from one template."""
    rng = random.Random(seed)
    split = [re.split(r"(?<=[.?]) +", text) for text in texts]
    facts, questions = [sentence for parts in split for sentence in parts[:-1]], [parts[-1] for parts in split]
    while True:
        if kind == "drills":
            yield f"What is {rng.randrange(3000)} {rng.choice('+-*')} {rng.randrange(3000)}?"
        else:
            text = " ".join([*rng.choices(facts, k=rng.randint(2, 4)), rng.choice(questions)])
            yield re.sub(r"\d+", lambda _: str(rng.randint(2, 99)), text)


def speed(args):
    texts, rng = read(args.path), random.Random(0)
    before, after = (BEFORE["report"][0], AFTER["report"][1]) if args.instruction else ("", "")
    test = list(islice(generate(texts, 1, args.kind), args.test))
    # Every hundredth problem is a planted copy. They are made first, so that making them is not timed.
    train = [
        text if n % 100 else add_word(rng.choice(test), rng) or rng.choice(test)
        for n, text in enumerate(islice(generate(texts, 2, args.kind), args.problems))
    ]
    problems = (problem(before + text + after) for text in train)
    memory, wall, cpu = peak_memory(), time.perf_counter(), time.process_time()
    if args.split:
        from trl_search.problems.overlap.sides import (
            assign_sides,  # Here, so that the rest runs on older versions too.
        )

        print(f"{args.problems:,} problems: {dict(Counter(assign_sides(problems, 0.1, {}).values()))}.")
    else:
        held_out = HeldOut(problem(before + text + after) for text in test)
        found = [held_out.overlaps(each, "") for each in problems]
        planted = sum(found[::100])
        print(
            f"{args.problems:,} against {args.test:,}: {planted:,} of {len(found[::100]):,} planted copies, "
            f"and {sum(found) - planted:,} others."
        )
    print(
        f"{time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU. "
        f"Peak memory {peak_memory() - memory:,.0f} MiB above the input's {memory:,.0f}."
    )


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("accuracy", help="The share of each kind of copy, and of other problems, caught.")
    command.add_argument("paths", nargs="+", help="Problem sets, each in a folder of its own name.")
    command.add_argument("--part", choices=["tune", "report"], default="report", help="Which half to use.")
    command.set_defaults(run=accuracy)
    command = commands.add_parser("pair", help="How many problems of one real set overlap another.")
    command.add_argument("train")
    command.add_argument("test")
    command.set_defaults(run=pair)
    command = commands.add_parser("speed", help="Time and memory, on made-up problems.")
    command.add_argument("path", help="English word problems, whose sentences are recombined.")
    command.add_argument("--problems", type=int, default=1_000_000)
    command.add_argument("--test", type=int, default=100_000)
    command.add_argument("--kind", choices=["stories", "drills"], default="stories")
    command.add_argument("--instruction", action="store_true", help="Put every problem between two instructions.")
    command.add_argument("--split", action="store_true", help="Time a `test_size` split instead.")
    command.set_defaults(run=speed)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
