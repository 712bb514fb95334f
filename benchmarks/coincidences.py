"""How often `adaptive` would end the model solutions that OpenAI published with GSM8K before their last equation."""

import argparse
import json
import random
import re
from collections import Counter
from pathlib import Path

from trl_search.answers.arrival import arrival


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("solutions", type=Path, help="GSM8K's example_model_solutions.jsonl.")
    parser.add_argument("--show", type=int, default=0, help="Print so many of the wrong ones that it would keep.")
    args = parser.parse_args()
    counts, kept = Counter(), []
    for row in map(json.loads, args.solutions.read_text().splitlines()):
        question, answer = row["question"], row["ground_truth"]
        for attempt in (value for value in row.values() if isinstance(value, dict)):
            verdict = "right" if attempt["is_correct"] else "wrong"
            lines = re.sub("<<.*?>>", "", attempt["solution"]).splitlines(keepends=True)
            last = max((number for number, line in enumerate(lines) if "=" in line), default=0)
            openings = ["".join(lines[:end]) for end in range(1, last + 1)]
            early = {text: found for text in openings if (found := arrival(text, answer, question))}
            ended = [text for text, found in early.items() if not found.unused]
            counts.update({verdict: 1, f"{verdict}, has it early": bool(early), f"{verdict}, ended": bool(ended)})
            if ended and verdict == "wrong":
                kept.append(f"{question}\n{ended[0]}")
    print(*random.Random(0).sample(kept, args.show), *sorted(counts.items()), sep="\n")


if __name__ == "__main__":
    main()
