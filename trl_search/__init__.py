"""Tree search, difficulty filtering and self-taught reasoning for TRL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trl_search.answers.check import check_answer as check_answer
    from trl_search.builder.builder import SearchDatasetBuilder as SearchDatasetBuilder
    from trl_search.builder.config import DifficultyConfig as DifficultyConfig
    from trl_search.builder.config import EvalConfig as EvalConfig
    from trl_search.builder.config import SearchConfig as SearchConfig
    from trl_search.builder.run import SearchRun as SearchRun
    from trl_search.engines.config import EngineConfig as EngineConfig
    from trl_search.exports.comparison import compare as compare
    from trl_search.improvement.config import ImproveConfig as ImproveConfig
    from trl_search.improvement.pipeline import improve as improve
    from trl_search.rewards.answer import answer_reward as answer_reward
    from trl_search.rewards.judge import JudgeReward as JudgeReward
    from trl_search.trainers.adastar.config import AdaSTaRConfig as AdaSTaRConfig
    from trl_search.trainers.adastar.trainer import AdaSTaRTrainer as AdaSTaRTrainer
    from trl_search.trainers.branch_dpo.config import BranchDPOConfig as BranchDPOConfig
    from trl_search.trainers.branch_dpo.trainer import BranchDPOTrainer as BranchDPOTrainer
    from trl_search.trainers.grpo.config import SearchGRPOConfig as SearchGRPOConfig
    from trl_search.trainers.grpo.trainer import SearchGRPOTrainer as SearchGRPOTrainer

# Imported on first use, so that checking an answer or asking for help does not wait for torch.
_MODULES = {
    "AdaSTaRConfig": "trainers.adastar.config",
    "AdaSTaRTrainer": "trainers.adastar.trainer",
    "BranchDPOConfig": "trainers.branch_dpo.config",
    "BranchDPOTrainer": "trainers.branch_dpo.trainer",
    "DifficultyConfig": "builder.config",
    "EvalConfig": "builder.config",
    "EngineConfig": "engines.config",
    "ImproveConfig": "improvement.config",
    "JudgeReward": "rewards.judge",
    "SearchConfig": "builder.config",
    "SearchDatasetBuilder": "builder.builder",
    "SearchGRPOConfig": "trainers.grpo.config",
    "SearchGRPOTrainer": "trainers.grpo.trainer",
    "SearchRun": "builder.run",
    "answer_reward": "rewards.answer",
    "check_answer": "answers.check",
    "compare": "exports.comparison",
    "improve": "improvement.pipeline",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
