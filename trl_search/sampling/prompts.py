"""What a rollout is shown beside its problem: few-shot examples, and the reference as a hint."""

import random

from trl_search.answers.reference import reference_text, require_reference
from trl_search.messages import Messages, append_text
from trl_search.problems.config import ProblemConfig
from trl_search.problems.names import ANSWER
from trl_search.problems.problem import Problem
from trl_search.problems.reader import ProblemReader

HINT = "\n\n(The right answer is {answer}. Reason your way to it, without mentioning that you were told.)"


def read_examples(config: ProblemConfig) -> list[Problem]:
    if config.few_shot_examples is None:
        return []
    same_wording = ProblemConfig(instruction=config.instruction)
    reader = ProblemReader(config.few_shot_examples, same_wording, require_reference, ("solution", *ANSWER))
    return [example for example in reader if not example.skipped and not example.images]


def with_hint(problem: Problem) -> Messages:
    return append_text(problem.messages, HINT.format(answer=problem.bare_answer))


def with_examples(messages: Messages, problem: Problem, examples: list[Problem], count: int, seed: int) -> Messages:
    """With `count` of the examples, drawn at random. The problem itself is never among them."""
    drawn = random.Random(seed).sample(examples, min(len(examples), count + 1))
    shots = [
        turn
        for example in [example for example in drawn if example.text != problem.text][:count]
        for turn in (example.messages[-1], {"role": "assistant", "content": _solution(example)})
    ]
    system = int(messages[0]["role"] == "system")
    return [*messages[:system], *shots, *messages[system:]]


def _solution(example: Problem) -> str:
    worked = example.columns.get("solution") if example.choices else None
    return worked or reference_text(example.answer)
