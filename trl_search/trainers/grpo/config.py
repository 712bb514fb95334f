from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from trl import GRPOConfig

from trl_search.errors import InputError
from trl_search.options import as_dict, option, require_range
from trl_search.precision import suit_the_device


@dataclass
class SearchGRPOConfig(GRPOConfig):
    """Every option of [`~trl.GRPOConfig`], and some more. With their defaults, the gradient is TRL's."""

    choose_prompts: bool = option(False, "Sample the prompts whose pass rate is believed to be nearest a half.")
    candidates_per_prompt: int = option(8, "With `choose_prompts`: how many random prompts compete for each place.")
    screening_rollouts: int = option(0, "With `choose_prompts`: rollouts with which a new prompt is tried first.")
    prefixed_share: float = option(
        0.0, "Up to this share of a batch's groups start inside a right solution, where the model finds none itself."
    )
    solution_column: str | None = option(None, "Where those solutions are. By default `solution`, or else `answer`.")
    search_runs: list[str] | None = option(
        None, "Folders of `filter` or `build` runs on these problems, which give first beliefs and right solutions."
    )
    max_dead_groups: int = option(256, "Stop after this many groups in a row, and 16 batches, with nothing to learn.")
    vllm_kwargs: dict | str | None = option(None, "Colocated vLLM: more options of `vllm.LLM`, as JSON.")

    def __post_init__(self) -> None:
        require_range(self, "candidates_per_prompt", "max_dead_groups", low=1)
        require_range(self, "prefixed_share", low=0, high=1)
        if self.screening_rollouts:
            require_range(self, "screening_rollouts", low=2)
        if self.screening_rollouts and not self.choose_prompts:
            raise InputError("`screening_rollouts` has no effect without `choose_prompts`.")
        if self.search_runs and not self.plans_prompts:
            raise InputError("`search_runs` has no effect without `choose_prompts` or `prefixed_share`.")
        if self.solution_column and not self.prefixed_share:
            raise InputError("`solution_column` has no effect without `prefixed_share`.")
        if self.search_runs:
            runs = self.search_runs if isinstance(self.search_runs, list | tuple) else [self.search_runs]
            self.search_runs = list(map(str, runs))
        self.vllm_kwargs = as_dict(self, "vllm_kwargs")
        if self.vllm_kwargs and not (self.use_vllm and self.vllm_mode == "colocate"):
            raise InputError("`vllm_kwargs` needs `use_vllm`, with `vllm_mode` colocate.")
        suit_the_device(self)
        super().__post_init__()

    @property
    def plans_prompts(self) -> bool:
        return self.choose_prompts or self.prefixed_share > 0


def as_search_config(args: Any, model: Any) -> SearchGRPOConfig:
    """Takes a `GRPOConfig` too. Its `__post_init__` cannot run twice, so its attributes are taken over as they are."""
    if args is None:
        name = model if isinstance(model, str) else model.config.name_or_path
        return SearchGRPOConfig(f"{Path(name).name}-GRPO")
    if isinstance(args, SearchGRPOConfig):
        return args
    config: Any = object.__new__(SearchGRPOConfig)
    defaults = {each.name: each.default for each in fields(SearchGRPOConfig) if not hasattr(args, each.name)}
    vars(config).update(defaults | vars(args))
    return config
