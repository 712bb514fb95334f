"""Make a pool for `compete` from files of problems. No near-copy is on two sides."""

import argparse
import json
from itertools import chain
from pathlib import Path

from trl_search import ImproveConfig
from trl_search.improvement.split import Split
from trl_search.problems.sources.rows import open_rows
from trl_search.rewards.rewards import Rewards

PARTS = {"train": "train", "tune": "validation", "test": "test/held-out"}
"""With their names in the split that `improve` makes."""


def main(argv=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pool")
    parser.add_argument("files", nargs="+", help="They have the same columns.")
    parser.add_argument("--test_size", type=float)
    args = parser.parse_args(argv)

    rows = list(chain.from_iterable(open_rows(file).items for file in args.files))
    config = ImproveConfig(output_dir=str(args.folder), test_size=args.test_size)
    split = Split(rows, config, Rewards(None, config))
    args.folder.mkdir(parents=True, exist_ok=True)
    for part, name in PARTS.items():
        with (args.folder / f"{args.pool}-{part}.jsonl").open("w") as lines:
            for problem in split.parts[name]:
                print(json.dumps({"problem": problem.text, "answer": problem.bare_answer}), file=lines)
    print(split)


if __name__ == "__main__":
    main()
