"""Show the user what the model and the reward will be given."""

import logging
from collections.abc import Iterable
from contextlib import suppress

from trl_search.answers.reference import read_reference
from trl_search.engines.templates import ChatTemplate
from trl_search.errors import BadProblem
from trl_search.messages import parts
from trl_search.problems.problem import Problem
from trl_search.rewards.rewards import Rewards

logger = logging.getLogger(__name__)

MAX_LOGGED = 4000


def log_first_problem(problems: Iterable[Problem], template: ChatTemplate | None, rewards: Rewards) -> None:
    """The prompt after the chat template or, on a chat-only API, turn by turn."""
    problem = next(problem for problem in problems if not problem.skipped)
    # Only the built-in checker takes the final answer out of a worked solution.
    reference = problem.bare_answer if rewards.reference_check is read_reference else problem.answer
    with suppress(BadProblem):  # The search says why.
        prompt = template.prompt(problem.messages, problem.tools) if template else _turns(problem)
        message = "The first prompt, from row %d:\n%s\nIts reference: %s"
        logger.info(
            message, problem.row, _shortened(prompt), "none" if reference is None else _shortened(str(reference))
        )


def _turns(problem: Problem) -> str:
    return "\n".join(
        f"[{turn['role']}] " + "".join(part.get("text", "<image>") for part in parts(turn["content"]))
        for turn in problem.messages
    )


def _shortened(text: str) -> str:
    half = MAX_LOGGED // 2
    return text if len(text) <= MAX_LOGGED else f"{text[:half]} [{len(text) - MAX_LOGGED:,} characters] {text[-half:]}"
