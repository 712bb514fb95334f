"""The one object that grades rollouts: it resolves the rewards, runs them within their time, and sees them fail."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from trl_search.answers.reference import read_reference, require_reference
from trl_search.answers.symbolic import WouldWait, may_wait
from trl_search.errors import InputError, RunError
from trl_search.options import option, require_range
from trl_search.problems.problem import Problem
from trl_search.rewards.answer import answer_reward
from trl_search.rewards.calls import Calls
from trl_search.rewards.reward import Reward, RewardFunc
from trl_search.search.tree import Node, Rollout, Verdict

logger = logging.getLogger(__name__)

RewardFuncs = RewardFunc | str | Sequence[RewardFunc | str] | None

SUSPICIOUS = 8
"""After this many failures in a row, a reward is tried on a rollout that it has graded before."""
TRIAL_CALLS, NEARLY_ALL = 200, 0.9
"""After that many calls, or at the end, a reward may not have failed on this share of them."""


@dataclass(kw_only=True)
class RewardOptions:
    reward_threshold: list[float] | None = option(
        None, "A rollout is right if every reward reaches its threshold: one for all, or one for each. By default 1."
    )
    reward_workers: int = option(32, "Threads that call the reward functions. Use 1 if they are not thread-safe.")
    reward_timeout: float = option(300.0, "Seconds after which a reward's call is given up, and its rollout ungraded.")

    def __post_init__(self) -> None:
        require_range(self, "reward_workers", low=1)
        require_range(self, "reward_timeout", low=1e-3)


@dataclass
class Grading:
    """A rollout whose rewards are being called."""

    rollout: Rollout
    calls: list[tuple[Callable[[], Any], Future[Any]]]

    def when_done(self, callback: Callable[[], None], first: int = 0) -> None:
        """It may be called on any thread."""
        if first == len(self.calls):
            return callback()
        return self.calls[first][1].add_done_callback(lambda _: self.when_done(callback, first + 1))


@dataclass
class _Health:
    """How one reward's calls have gone."""

    successes: int = 0
    failures: int = 0
    in_a_row: int = 0
    error: BaseException | None = None
    proven_call: Callable[[], Any] | None = field(default=None, repr=False)
    needs_main_thread: bool = False


class Rewards:
    """Use it as a context while it grades."""

    def __init__(self, reward_func: RewardFuncs, options: RewardOptions):
        functions: Any = reward_func if isinstance(reward_func, list | tuple) else [reward_func or answer_reward]
        thresholds = _thresholds(options.reward_threshold, len(functions))
        self.options = options
        self.each = list(map(Reward, functions, thresholds, strict=True))
        uses: Counter[str] = Counter()
        for reward in self.each:
            uses[reward.name] += 1
            reward.name += f"_{uses[reward.name]}" if uses[reward.name] > 1 else ""
        self._health = {reward: _Health() for reward in self.each}

    @property
    def reference_check(self) -> Callable[[Any], object] | None:
        """The test that a row's reference must pass. Users' own rewards may need none."""
        if any(reward.function is answer_reward for reward in self.each):
            return read_reference
        return require_reference if any(reward.needs_reference for reward in self.each) else None

    def columns_read(self, problem: Problem) -> dict[str, Any]:
        return {name: value for reward in self.each for name, value in reward.columns_read(problem).items()}

    def __enter__(self) -> Self:
        self._calls = Calls(self.options.reward_workers)
        return self

    def __exit__(self, *_: object) -> None:
        self._calls.close()

    def start(self, problem: Problem, start: Node, rollout: Rollout, plain: bool) -> Grading:
        """Begin to grade a rollout that continues `start`. `plain` says that the model takes no conversations."""
        text = start.text() + "".join([step.text for step in rollout.steps])
        ids = start.ids()
        for step in rollout.steps:
            ids += step.ids
        calls = [partial(reward.function, **reward.arguments(problem, text, ids, plain)) for reward in self.each]
        return Grading(
            rollout, [(call, self._submit(reward, call)) for reward, call in zip(self.each, calls, strict=True)]
        )

    def finish(self, grading: Grading) -> None:
        """Wait for its rewards, and give the rollout its scores and its verdict. A failure leaves it ungraded."""
        rollout = grading.rollout
        rollout.scores, reached = {}, []
        for reward, (call, future) in zip(self.each, grading.calls, strict=True):
            health = self._health[reward]
            try:
                score = rollout.scores[reward.name] = self._result(reward, call, future)
            except _Failure:
                health.failures, health.in_a_row = health.failures + 1, health.in_a_row + 1
                continue
            health.successes, health.in_a_row, health.proven_call = health.successes + 1, 0, call
            reached += [] if score is None else [score >= reward.threshold]
        graded = Verdict.RIGHT if all(reached) else Verdict.WRONG
        rollout.verdict = graded if len(reached) == len(self.each) else Verdict.UNGRADED
        grading.calls.clear()  # Their callbacks lead back here, and the cycle would keep the images.

    def failed_on(self, rollout: Rollout) -> bool:
        """Whether it is ungraded for another reason than that one of these very rewards gave `None`."""
        undecided = None in rollout.scores.values() and set(rollout.scores) == {each.name for each in self.each}
        return rollout.verdict is Verdict.UNGRADED and not undecided

    def count_earlier(self, graded: int) -> None:
        """Take into account the rollouts that the same rewards graded in an earlier part of the run."""
        for health in self._health.values():
            health.successes += graded

    def require_working(self, at_end: bool = False, tolerated: float = NEARLY_ALL) -> None:
        """Raise `RunError` if a reward keeps failing, and not only on rollouts or rows that it cannot handle."""
        for reward, health in self._health.items():
            calls = health.successes + health.failures
            if health.failures > tolerated * calls and (at_end or calls >= TRIAL_CALLS):
                how = f"failed on {health.failures:,} of {calls:,} rollouts"
            elif health.in_a_row >= (2 if at_end else SUSPICIOUS) and not self._still_works(reward):
                how = "has begun to fail, also on a rollout that it had graded"
            else:
                continue
            raise RunError(f"The reward {reward.name} {how}, last with {health.error!r}.") from health.error

    def _still_works(self, reward: Reward) -> bool:
        health = self._health[reward]
        try:
            if health.proven_call:
                self._result(reward, health.proven_call, self._submit(reward, health.proven_call))
        except _Failure:
            return False
        health.in_a_row = 0
        return True

    def _submit(self, reward: Reward, call: Callable[[], Any]) -> Future[Any]:
        if reward.function is answer_reward and (done := _at_once(call)):
            return done
        # Ours have limits of their own, and a judge's calls wait for its model to load and for each other.
        time_limit = math.inf if reward.is_ours else self.options.reward_timeout
        if reward.is_async:
            return self._calls.on_the_event_loop(call, time_limit)
        if self._health[reward].needs_main_thread:
            return self._calls.on_the_main_thread(call, time_limit)
        return self._calls.on_a_thread(call, time_limit)

    def _result(self, reward: Reward, call: Callable[[], Any], future: Future[Any]) -> float | None:
        """Raises `_Failure`, unless the reward's error is one that is meant for the user."""
        health, error = self._health[reward], future.exception()
        if _is_about_signals(error) and not reward.is_async:
            health.needs_main_thread = True
            future = self._submit(reward, call)
            error = future.exception()
        if isinstance(error, InputError | RunError):
            raise error
        if error is None:
            try:
                return reward.score(future.result())
            except TypeError, ValueError:
                error = TypeError(
                    f"it must return a list with a number for each completion, not {future.result()!r:.80}"
                )
        if health.error is None:
            logger.warning("The reward %s failed, so its rollout is ungraded.", reward.name, exc_info=error)
        health.error = error
        raise _Failure


class _Failure(Exception):
    """A reward raised, exited, ran out of time or returned nonsense."""


def _at_once(check: Callable[[], Any]) -> Future[Any] | None:
    """Most answers are checked in less time than handing them to a thread takes. Those that need algebra are not."""
    future: Future[Any] = Future()
    waiting = may_wait.set(False)
    try:
        future.set_result(check())
    except WouldWait:
        return None
    except Exception as error:
        future.set_exception(error)
    finally:
        may_wait.reset(waiting)
    return future


def _is_about_signals(error: BaseException | None) -> bool:
    """Rewards built on Math-Verify use signals, which only the main thread may set."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    return on_main_thread and isinstance(error, ValueError) and "signal" in str(error)


def _thresholds(given: Any, rewards: int) -> list[float | None]:
    thresholds = list(given) if isinstance(given, list | tuple) else [given]
    if not rewards:
        raise InputError("`reward_func` is an empty list. Leave it out for the default reward.")
    if len(thresholds) not in (1, rewards) or not all(isinstance(each, int | float | None) for each in thresholds):
        raise InputError(
            f"`reward_threshold` takes one number, or one for each of the {rewards} rewards, not {given!r}."
        )
    return thresholds * (rewards // len(thresholds))
