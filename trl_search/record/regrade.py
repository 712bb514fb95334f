"""Judge a run's stored rollouts again."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import filterfalse

from tqdm.auto import tqdm

from trl_search.errors import RunError
from trl_search.problems.problem import Problem
from trl_search.problems.repeats import REPEATED
from trl_search.record.log import History, LogReader, LogWriter
from trl_search.record.record import Record
from trl_search.record.resuming import store_problems
from trl_search.record.settings import Settings, describe_rewards
from trl_search.rewards.rewards import Grading, Rewards
from trl_search.search.catalog import NAMES, built_in_strategy
from trl_search.search.tree import Rollout, Verdict

IN_FLIGHT = 1024
TOLERATED = 0.5
"""A regrade replaces the old verdicts for good, so it may fail on this share of the rollouts at most."""


def regrade(record: Record, changed: Settings, rewards: Rewards, problems: Iterable[Problem]) -> Settings:
    """Write a whole new log, and switch to it at the end, so that old and new verdicts never mix.

    `changed` is the run's settings with what the new grading changes of them.
    """
    is_built_in = changed.strategy["name"] in NAMES.values()
    strategy = built_in_strategy(changed.kind, changed.options) if is_built_in else None
    with record.next_grading(changed) as settings:
        settings.rewards = describe_rewards(rewards)
        store_problems(record, problems, settings, changed, rewards=None)
        with (
            closing(LogReader(record.log_folder(changed))) as old,
            closing(LogWriter(record.log_folder(settings), rank=0)) as log,
            rewards,
        ):
            usable = (problem for problem in record.problems(settings) if not problem.skipped)
            histories = ((problem, old.history(problem.id)) for problem in tqdm(usable, "Regrading", unit=" problems"))
            try:
                for problem, history, _ in _graded(histories, _has_ended, rewards, settings.is_plain, TOLERATED):
                    for rollout in history.rollouts.values():
                        log.add_rollout(problem.id, rollout, history.seconds / len(history.rollouts))
                    if history.failure:
                        log.add_failure(problem.id, history.failure)
                    # With other verdicts a strategy may want more, but only a built-in one is at hand to ask.
                    asked = strategy.ask(history.grow_tree(problem, settings.row_rules())) if strategy else None
                    if not asked and (strategy or settings.plan in history.finished_under):
                        log.mark_finished(problem.id, settings.plan)
                rewards.require_working(at_end=True, tolerated=TOLERATED)
            except RunError as error:
                raise RunError(f"{error} Nothing changed.") from error.__cause__
            for problem in record.problems(settings):
                if problem.skipped and not problem.skipped.startswith(REPEATED):
                    _keep_ungraded(problem, old.history(problem.id), log)
    return settings


def _has_ended(rollout: Rollout) -> bool:
    return rollout.verdict is not Verdict.TRUNCATED


def _keep_ungraded(problem: Problem, history: History, log: LogWriter) -> None:
    """The rollouts of a problem that is skipped by now. They are graded if it is ever used again."""
    for rollout in history.rollouts.values():
        verdict = rollout.verdict if rollout.verdict is Verdict.TRUNCATED else Verdict.UNGRADED
        log.add_rollout(problem.id, replace(rollout, verdict=verdict, scores={}), seconds=0.0)


def regrade_failures(record: Record, settings: Settings, rewards: Rewards, earlier: LogReader) -> None:
    """Before a run goes on, try again the rollouts on which a reward had failed."""
    if ungraded := earlier.problems_with(Verdict.UNGRADED):
        problems = (problem for problem in record.problems(settings) if problem.id in ungraded and not problem.skipped)
        histories = ((problem, earlier.history(problem.id)) for problem in problems)
        with closing(LogWriter(record.log_folder(settings), rank=0)) as log, rewards:
            for problem, _, tried in _graded(histories, rewards.failed_on, rewards, settings.is_plain, tolerated=1):
                for rollout in filterfalse(rewards.failed_on, tried):
                    log.add_rollout(problem.id, rollout, seconds=0.0)


def _graded(
    histories: Iterable[tuple[Problem, History]],
    wanted: Callable[[Rollout], bool],
    rewards: Rewards,
    plain: bool,
    tolerated: float,
) -> Iterator[tuple[Problem, History, list[Rollout]]]:
    """Each history with its `wanted` rollouts, once those have new verdicts. The rewards must have been entered."""
    pending: deque[tuple[Problem, History, list[Grading]]] = deque()

    def finish(problem: Problem, history: History, gradings: list[Grading]) -> tuple[Problem, History, list[Rollout]]:
        for grading in gradings:
            rewards.finish(grading)
            rewards.require_working(tolerated=tolerated)
        return problem, history, [grading.rollout for grading in gradings]

    in_flight = 0
    for problem, history in histories:
        tree = history.grow_tree(problem)  # For the prefixes, with the very tokens that were sampled from.
        rollouts = filter(wanted, tree.rollouts.values())
        gradings = [rewards.start(problem, tree.start_of(rollout), rollout, plain) for rollout in rollouts]
        pending.append((problem, history, gradings))
        in_flight += 1 + len(gradings)
        while in_flight > IN_FLIGHT:
            in_flight -= 1 + len(pending[0][2])
            yield finish(*pending.popleft())
    while pending:
        yield finish(*pending.popleft())
