"""Run any TRL reward function on single rollouts, many at a time."""

import importlib
import inspect
import logging
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from trl_search.background import BackgroundLoop
from trl_search.errors import InputError, RunError

logger = logging.getLogger(__name__)

RewardFunc = Callable[..., Any]


def import_function(path: str) -> Any:
    """The object at `package.module.name`. As in TRL, the working directory is searched too."""
    module, _, name = path.replace(":", ".").rpartition(".")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {path!r}, which should look like `module.function`: {error}.") from error


def function_name(function: Any) -> str:
    """How a run's settings name a reward function or a step splitter."""
    function = getattr(function, "func", function)
    module = function.__module__.replace("trl_search.answers.reward", "trl_search")
    return f"{module}.{getattr(function, '__name__', type(function).__name__)}"


class _OnThisThread(Future[Any]):
    """The result of a call that did not go to the pool."""


class Grader:
    """Plain functions run on a pool of threads, and coroutines on one event loop."""

    def __init__(self, reward_func: RewardFunc, workers: int):
        self._function = reward_func
        is_async = inspect.iscoroutinefunction(reward_func) or inspect.iscoroutinefunction(type(reward_func).__call__)
        self._loop = BackgroundLoop() if is_async else None
        self._threads: ThreadPoolExecutor | None = ThreadPoolExecutor(workers)
        self.error: Exception | None = None
        """The last that the function raised."""

    def submit(self, row: dict[str, Any]) -> Future[Any]:
        """Call the function on a batch of one. Read the future with `reward`."""
        batch: dict[str, Any] = {name: [value] for name, value in row.items()}
        batch |= {"trainer_state": None, "log_extra": _ignore, "log_metric": _ignore}
        if self._loop:
            return self._loop.submit(self._await(batch))
        if self._threads:
            return self._threads.submit(self._function, **batch)
        future: Future[Any] = _OnThisThread()
        try:
            future.set_result(self._function(**batch))
        except Exception as error:
            future.set_exception(error)
        return future

    def reward(self, future: Future[Any], row: dict[str, Any]) -> float | None:
        """`None` if the function gave no number or raised. Only an error meant for the user ends the run."""
        try:
            (reward,) = future.result()
            return None if reward is None or reward != reward else float(reward)
        except (InputError, RunError):
            raise
        except Exception as error:
            # Rewards built on Math-Verify use signals, which only the main thread may set.
            if (
                isinstance(error, ValueError)
                and "signal" in str(error)
                and not self._loop
                and not isinstance(future, _OnThisThread)
            ):
                self._threads = None
                return self.reward(self.submit(row), row)
            if self.error is None:
                logger.warning("The reward function raised, so the rollout is ungraded.", exc_info=error)
            self.error = error
            return None

    def close(self) -> None:
        if self._loop:
            self._loop.close()
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)
        self._loop = self._threads = None

    async def _await(self, batch: dict[str, Any]) -> Any:
        return await self._function(**batch)


def _ignore(*args: Any, **kwargs: Any) -> None:
    """Stands in for the logging callbacks that TRL's trainers hand to reward functions."""
