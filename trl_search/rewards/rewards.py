"""What a run needs to know about its reward function."""

from collections.abc import Callable
from typing import Any

from trl_search.answers.reference import read_reference, require_reference
from trl_search.answers.reward import answer_reward
from trl_search.rewards.calls import RewardFunc, import_function


def resolve_reward(reward_func: RewardFunc | str | None) -> RewardFunc:
    return import_function(reward_func) if isinstance(reward_func, str) else reward_func or answer_reward


def reference_check(reward_func: RewardFunc) -> Callable[[Any], object] | None:
    """The test that a row's reference must pass. Users' own rewards may need none."""
    if reward_func is answer_reward:
        return read_reference
    return require_reference if getattr(reward_func, "needs_reference", False) else None
