"""What the tests of reading share."""

import json

from trl_search.answers.reference import read_reference
from trl_search.problems.config import ProblemConfig
from trl_search.problems.reader import ProblemReader


def read(source, **config):
    return list(ProblemReader(source, ProblemConfig(**config), read_reference))


def asked(source, **config):
    """Each row's question and reference, or why it is skipped."""
    return [
        problem.skipped or (problem.text, problem.bare_answer) for problem in read(source, instruction="", **config)
    ]


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def sums(count):
    return [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(count)]
