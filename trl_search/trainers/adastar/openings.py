"""The starts of worked solutions, for a last try at problems that the model has failed by itself."""

from trl_search.errors import BadProblem
from trl_search.problems.problem import Problem
from trl_search.sampling.policy import Policy
from trl_search.search.reveal import LEAST, next_share, reveal
from trl_search.trainers.adastar.kinds import worked_solution
from trl_search.trainers.worked_solutions import opening_steps, prefix_ids

FIRST_SHARE = next_share(0, pass_rate=0)


def steps_of(problem: Problem) -> list[str]:
    return next(filter(None, map(opening_steps, worked_solution(problem))), [])


class Openings:
    """`shares` has how much of its solution a problem is shown, by its number as text. It is changed in place."""

    def __init__(self, shares: dict[str, float]):
        self._shares = shares

    def ids(self, number: int, problem: Problem, policy: Policy) -> list[int]:
        if not (text := reveal(steps_of(problem), self._shares.get(str(number), FIRST_SHARE))):
            return []
        try:
            prompt = list(policy.prompt(problem).ids)
        except BadProblem:  # The search will report it.
            return []
        return prefix_ids(policy.source.tokenizer, prompt, text, policy.config.max_completion_length)

    def update(self, solved: dict[int, bool]) -> None:
        for number, won in solved.items():
            self._shares[str(number)] = max(LEAST, next_share(self._shares.get(str(number), FIRST_SHARE), won))
