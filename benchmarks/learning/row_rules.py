"""How often the rules for training rows reject the reference solutions of public sets, which are mostly sound."""

import argparse
import json
from collections import Counter
from pathlib import Path

from trl_search.answers.quality import QualityRules


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="GSM8K or MATH-500, as JSON Lines.")
    parser.add_argument("--start", type=int, default=0, help="With `--step`, the rows to take.")
    parser.add_argument("--step", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="Print the sentences with false arithmetic.")
    args = parser.parse_args()

    rows = list(map(json.loads, args.file.read_text(encoding="utf-8").splitlines()))[args.start :: args.step]
    flaws = Counter()
    for row in rows:
        solution = row.get("solution", row["answer"])
        rules = QualityRules(row.get("question") or row["problem"], row["answer"])
        flaws[rules.flaw(solution)] += 1
        for place in rules.false_arithmetic(solution) if args.show else ():
            print(repr(solution[max(0, place - 80) : place + 60]))
    print(f"{len(rows):,} solutions.")
    for flaw, count in flaws.most_common():
        print(f"{flaw or 'no flaw'}: {count:,} ({count / len(rows):.2%})")


if __name__ == "__main__":
    main()
