from dataclasses import dataclass, fields
from typing import Any

from trl_search.errors import InputError
from trl_search.options import option, require_choice, require_range, require_values
from trl_search.sampling.config import RolloutConfig
from trl_search.search.rows import SolutionRules
from trl_search.trainers.live_engine import LiveEngineOptions
from trl_search.trainers.sft_config import PackedSFTConfig


@dataclass
class AdaSTaRConfig(PackedSFTConfig, RolloutConfig, SolutionRules, LiveEngineOptions):
    """The options of [`~trl.SFTConfig`], those of problems and sampling that `build` has, and the method's own."""

    seed: int = option(42, "Seeds training, the queue and every rollout.")
    top_p: float = option(0.9, "Sample from the likeliest tokens that add up to this probability.")
    sampler: str = option(
        "adastar",
        "Which problems an iteration tries. The controls: `random` goes in random order and also stops when it has "
        "enough, and `star` tries every problem.",
        choices=["adastar", "random", "star"],
    )
    curriculum: bool = option(True, "While accuracy is low, keep most tried problems at the head of the queue.")
    initial_steps: int = option(40, "Optimizer steps in the first iteration.")
    step_growth: float = option(1.2, "Factor by which each iteration is longer than the one before.")
    num_tries: int = option(2, "Tries at a problem in one iteration.")
    retry_only_failures: bool = option(True, "Stop at a problem's first right try. If off, keep every right one.")
    rationalize: bool = option(False, "After a failure, show the reference as a hint. It is never trained on.")
    start_inside_solutions: bool = option(
        False, "If all tries fail, try once more from inside the row's worked solution. That part carries no loss."
    )
    max_empty_iterations: int = option(3, "Stop after this many iterations in a row that solve nothing.")
    eval_every_iteration: bool = option(True, "Evaluate when an iteration ends, besides what `eval_strategy` asks.")
    num_completions_to_print: int = option(2, "Kept solutions to show in each iteration.")

    def __post_init__(self) -> None:
        LiveEngineOptions.__post_init__(self)
        require_values(RolloutConfig, vars(self))
        RolloutConfig.__post_init__(self)
        require_choice(self, "sampler")
        require_range(self, "initial_steps", "step_growth", "num_tries", "max_empty_iterations", low=1)
        if self.max_length is not None:
            self.max_completion_length = min(self.max_completion_length, self.max_length)
        # The loss on a bare reference says little about which checkpoint reasons best.
        if self.load_best_model_at_end and self.metric_for_best_model is None:  # type: ignore[has-type]
            self.metric_for_best_model = "accuracy"
        PackedSFTConfig.__post_init__(self)

    def require_fit_for_problems(self) -> None:
        """Refuse the options of `SFTConfig` that mean nothing once there are problems."""
        if self.auto_find_batch_size:
            raise InputError("`auto_find_batch_size` cannot be used: the batch size decides how much is sampled.")
        if self.train_sampling_strategy not in ("random", "sequential"):
            raise InputError("`train_sampling_strategy` cannot sort by length: examples have none until sampled.")

    def choose_best_by_loss(self, unless: bool) -> None:
        """For a run that measures no accuracy. `unless` is for a user's own metric of that name."""
        if self.metric_for_best_model == "accuracy" and not unless:
            self.metric_for_best_model, self.greater_is_better = "loss", False

    def steps_in(self, iteration: int) -> int:
        """Counting from 1. The small addition keeps floating point from turning 72 into 71."""
        return int(self.initial_steps * self.step_growth ** (iteration - 1) + 1e-9)


def as_adastar_config(args: Any) -> AdaSTaRConfig:
    """Takes an `SFTConfig` or `TrainingArguments` too, as `SFTTrainer` does."""
    if args is None:
        return AdaSTaRConfig("adastar-model")
    if isinstance(args, AdaSTaRConfig):
        return args
    known = {each.name for each in fields(AdaSTaRConfig) if each.init}
    return AdaSTaRConfig(**{each.name: getattr(args, each.name) for each in fields(args) if each.name in known})
