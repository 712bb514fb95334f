"""Rewards, as the command line and a recipe name them."""

import atexit
from dataclasses import dataclass
from typing import Any

from trl_search.options import as_dict, option
from trl_search.rewards.rewards import RewardFuncs


@dataclass
class RewardArguments:
    reward_func: list[str] | None = option(None, "Import paths of reward functions. By default `answer_reward`.")
    judge_model: str | None = option(None, "Let this model judge the answers, in place of the default reward.")
    judge_votes: int = option(3, "Verdicts that the judge gives on each solution.")
    judge_engine: dict | str | None = option(
        None, 'Engine options of the judge, as JSON: {"chat_api_base_url": "https://host/v1"}.'
    )

    judge_generation_kwargs: dict | str | None = option(None, "The judge's `generation_kwargs`, as JSON.")

    def make(self) -> RewardFuncs:
        given: Any = self.reward_func or []
        functions = list(given) if isinstance(given, list | tuple) else [given]
        if self.judge_model is not None:
            from trl_search.rewards.judge import JudgeReward

            engine, sampling = as_dict(self, "judge_engine"), as_dict(self, "judge_generation_kwargs")
            judge = JudgeReward(self.judge_model, engine, votes=self.judge_votes, generation_kwargs=sampling)
            functions.append(judge)
            atexit.register(judge.close)
        return functions or None
