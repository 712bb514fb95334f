"""Tree search, difficulty filtering and self-taught reasoning for TRL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trl_search.answers.check import check_answer as check_answer
    from trl_search.answers.judge import JudgeReward as JudgeReward
    from trl_search.answers.reward import answer_reward as answer_reward
    from trl_search.builder.builder import SearchDatasetBuilder as SearchDatasetBuilder
    from trl_search.builder.config import SearchConfig as SearchConfig
    from trl_search.builder.run import SearchRun as SearchRun
    from trl_search.engines.config import EngineConfig as EngineConfig

# Imported on first use, so that checking an answer or asking for help does not wait for torch.
_MODULES = {
    "EngineConfig": "engines.config",
    "JudgeReward": "answers.judge",
    "SearchConfig": "builder.config",
    "SearchDatasetBuilder": "builder.builder",
    "SearchRun": "builder.run",
    "answer_reward": "answers.reward",
    "check_answer": "answers.check",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
