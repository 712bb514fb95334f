"""Judge a run's stored rollouts again."""

import shutil
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from trl_search.builder.config import RunConfig
from trl_search.errors import RunError
from trl_search.problems.problem import Problem
from trl_search.record.log import LogReader, LogWriter
from trl_search.record.record import Record, Settings, grow_tree
from trl_search.rewards.calls import Grader, RewardFunc, function_name
from trl_search.sampling.policy import record_reward, reward_row
from trl_search.search.tree import Rollout, Verdict

IN_FLIGHT = 1024


def regrade(
    record: Record, earlier: Settings, config: RunConfig, reward_func: RewardFunc, problems: Iterable[Problem]
) -> Settings:
    """Write a whole new log, and switch to it at the end, so that old and new verdicts never mix."""
    settings = replace(
        earlier,
        grading=earlier.grading + 1,
        options=earlier.options | {"reward_threshold": config.reward_threshold, "answer_column": config.answer_column},
        experiment=earlier.experiment | {"reward function": function_name(reward_func)},
    )
    folder = record.log_folder(settings)
    shutil.rmtree(folder, ignore_errors=True)
    record.store_problems(problems, settings, earlier)

    with (
        closing(LogReader(record.log_folder(earlier))) as old,
        closing(LogWriter(folder, rank=0)) as log,
        closing(Grader(reward_func, config.reward_workers)) as grader,
    ):
        pending: deque[tuple[str, Rollout, float, dict[str, Any], Any]] = deque()
        graded = 0

        def settle() -> int:
            problem_id, rollout, seconds, row, future = pending.popleft()
            if future is not None:
                record_reward(rollout, grader.reward(future, row), config.reward_threshold)
            log.add_rollout(problem_id, rollout, seconds)
            return rollout.reward is not None

        usable = (problem for problem in record.problems(settings) if not problem.skipped)
        for problem in tqdm(usable, desc="Regrading", unit=" problems"):
            history = old.history(problem.id)
            tree = grow_tree(problem, history)
            if history.failure:
                log.add_failure(problem.id, history.failure)
            for rollout in tree.rollouts.values():
                row = reward_row(problem, tree.start_of(rollout), rollout, settings.row_format == "plain")
                future = None if rollout.verdict is Verdict.TRUNCATED else grader.submit(row)
                pending.append((problem.id, rollout, history.seconds / len(tree.rollouts), row, future))
            while len(pending) > IN_FLIGHT:
                graded += settle()
        while pending:
            graded += settle()
        if grader.error and not graded:
            raise RunError(
                f"The reward function failed on every rollout, last with {grader.error!r}. Nothing changed."
            )

    record.write_settings(settings)
    record.remove_other_gradings(settings)
    return settings
