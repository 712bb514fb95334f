from dataclasses import dataclass, fields

from trl_search.options import as_dict, option, require_range
from trl_search.problems.config import ProblemConfig
from trl_search.rewards.rewards import RewardOptions


@dataclass(kw_only=True)
class RolloutConfig(RewardOptions, ProblemConfig):
    """How rollouts are sampled and graded."""

    temperature: float = option(1.0, "Sampling temperature. 0 is greedy.")
    top_p: float = option(1.0, "Sample from the likeliest tokens that add up to this probability.")
    top_k: int = option(0, "Sample from this many likeliest tokens. 0 is all.")
    generation_kwargs: dict | str | None = option(
        None, 'More sampling options, as JSON: {"min_p": 0.05}. On a hosted API, null leaves a field out.'
    )
    max_completion_length: int = option(2048, "Tokens in a whole solution. Longer ones are cut off and not used.")
    stop_strings: list[str] | None = option(None, "Text that ends a solution, and is left out of it.")
    seed: int = option(42, "With the problem and the rollout's number, it gives each rollout its seed.")

    def __post_init__(self) -> None:
        for each in fields(self):
            if type(value := getattr(self, each.name)).__module__ == "numpy":  # As a sweep gives them.
                setattr(self, each.name, value.tolist())
        ProblemConfig.__post_init__(self)
        RewardOptions.__post_init__(self)
        require_range(self, "temperature", "top_k", low=0)
        require_range(self, "top_p", low=1e-9, high=1)
        require_range(self, "max_completion_length", low=1)
        self.generation_kwargs = as_dict(self, "generation_kwargs")
        if isinstance(self.stop_strings, str):
            self.stop_strings = [self.stop_strings]
