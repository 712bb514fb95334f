from dataclasses import dataclass, fields
from typing import Any

from trl_search.errors import InputError
from trl_search.options import option, require_choice, require_range, require_values
from trl_search.sampling.config import RolloutConfig
from trl_search.trainers.live_engine import LiveEngineOptions
from trl_search.trainers.sft import PackedSFTConfig

# `SFTConfig`'s options that have no meaning here, with the value that leaves each off.
_NOT_APPLICABLE = {
    "packing": (False, "an iteration trains a fixed number of examples a step"),
    "eval_packing": (None, "evaluation samples an answer to each problem"),
    "assistant_only_loss": (False, "the loss is on the sampled solution alone already"),
    "dataset_text_field": ("text", "name the columns with `problem_column` and `answer_column`"),
    "dataset_kwargs": (None, "the examples are sampled, not prepared in advance"),
    "truncation_mode": ("keep_start", "an example longer than `max_length` is dropped, not cut"),
    "train_sampling_strategy": ("random", "`sampler` decides the order"),
    "shuffle_dataset": (False, "`sampler` decides the order"),
    "auto_find_batch_size": (False, "the batch size decides how many examples an iteration needs"),
}


@dataclass
class AdaSTaRConfig(PackedSFTConfig, RolloutConfig, LiveEngineOptions):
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
    max_empty_iterations: int = option(3, "Stop after this many iterations in a row that solve nothing.")
    eval_every_iteration: bool = option(True, "Evaluate when an iteration ends, besides what `eval_strategy` asks.")
    num_completions_to_print: int = option(2, "Kept solutions to show in each iteration.")

    def __post_init__(self) -> None:
        for name, (off, reason) in _NOT_APPLICABLE.items():
            if (getattr(self, name) or None) != (off or None):
                raise InputError(f"`{name}` does not apply to AdaSTaR: {reason}.")
        if self.completion_only_loss is False:
            raise InputError("`completion_only_loss=False` does not apply to AdaSTaR: only solutions carry loss.")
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

    def steps_in(self, iteration: int) -> int:
        """Counting from 1. The small addition keeps floating point from turning 72 into 71."""
        return int(self.initial_steps * self.step_growth ** (iteration - 1) + 1e-9)


def as_adastar_config(args: Any) -> AdaSTaRConfig:
    """Takes an `SFTConfig` or `TrainingArguments` too, as `SFTTrainer` does."""
    if args is None:
        return AdaSTaRConfig("adastar-model")
    if isinstance(args, AdaSTaRConfig):
        return args
    return AdaSTaRConfig(**{each.name: getattr(args, each.name) for each in fields(args) if each.init})
