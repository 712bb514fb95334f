"""The options of each kind of run."""

from dataclasses import dataclass, field
from typing import ClassVar

from trl_search.errors import InputError
from trl_search.options import option, require_choice, require_range
from trl_search.problems.config import ProblemConfig
from trl_search.search.adaptive import Adaptive
from trl_search.search.difficulty import MCTSDifficulty, PassRate
from trl_search.search.fastmcts import FastMCTS
from trl_search.search.rejection import Rejection
from trl_search.search.strategy import Strategy


@dataclass(kw_only=True)
class RolloutConfig(ProblemConfig):
    """How rollouts are sampled and graded."""

    temperature: float = option(1.0, "Sampling temperature. 0 is greedy.")
    top_p: float = option(1.0, "Sample from the likeliest tokens that add up to this probability.")
    top_k: int = option(0, "Sample from this many likeliest tokens. 0 is all.")
    max_completion_length: int = option(2048, "Tokens in a whole solution. Longer ones are cut off and not used.")
    stop_strings: list[str] | None = option(None, "Text that ends a solution, and is left out of it.")
    reward_threshold: float = option(1.0, "A rollout is right if its reward reaches this.")
    reward_workers: int = option(32, "Threads that call the reward function. Use 1 if it is not thread-safe.")
    seed: int = option(42, "With the problem and the rollout's number, it gives each rollout its seed.")

    def __post_init__(self) -> None:
        ProblemConfig.__post_init__(self)
        require_range(self, "temperature", "top_k", low=0)
        require_range(self, "top_p", low=1e-9, high=1)
        require_range(self, "max_completion_length", "reward_workers", low=1)
        if isinstance(self.stop_strings, str):
            self.stop_strings = [self.stop_strings]


@dataclass
class RunConfig(RolloutConfig):
    """What every run that is recorded in a folder has."""

    kind: ClassVar[str]
    fixed: ClassVar[tuple[str, ...]] = (
        *("temperature", "top_p", "top_k", "stop_strings", "seed", "reward_threshold"),
        *("instruction", "system_prompt", "prompt_template", "chat_template_kwargs", "num_few_shot"),
    )
    """The options that a resumed run must keep, or it would mix two experiments."""
    exported: ClassVar[tuple[str, ...]] = ()
    """The options that `export` can change."""

    output_dir: str = field(
        default="", metadata={"help": "The run's folder. Running again with the same folder resumes."}
    )
    max_total_tokens: int | None = option(None, "Generate at most this many tokens in the whole run.")
    push_to_hub: bool = option(False, "Upload the datasets and the card at the end. Access is checked at the start.")
    hub_dataset_id: str | None = option(None, "Repository to push to. By default the folder's name, under your own.")
    hub_public: bool = option(False, "Create a public repository, or allow pushing to one.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.output_dir:
            raise InputError("`output_dir` is required: it is the folder that the run is kept in.")
        require_range(self, "max_total_tokens", low=self.max_completion_length)

    def make_strategy(self) -> Strategy:
        raise NotImplementedError


@dataclass
class SearchConfig(RunConfig):
    """Options of [`SearchDatasetBuilder.build`] and `trl-search build`."""

    kind: ClassVar[str] = "build"
    fixed = (
        *RunConfig.fixed,
        "strategy",
        "adaptive_stay",
        "dynamic_exploration",
        "exploration",
        "low_score",
        "high_score",
    )
    exported = ("max_solutions", "max_pairs", "test_size", "keep_conversational")

    strategy: str = option("fastmcts", "How to search.", choices=["fastmcts", "adaptive", "rejection"])
    max_rollouts: int = option(33, "Rollouts for a problem at most. 33 is 16 iterations of FastMCTS.")
    max_solutions: int = option(5, "Rows of `sft` for a problem at most.")
    max_pairs: int = option(5, "Rows of `dpo` for a problem at most.")
    stop_early: bool = option(
        True, "Stop a problem at `max_solutions` and, in a tree search, `max_pairs`. If off, draw `max_rollouts`."
    )
    test_size: float = option(0.0, "Share of the problems whose rows go to a `test` split.")
    keep_conversational: bool = option(
        False, "Write conversations even if the model's own template would mangle them. For another model to learn."
    )

    adaptive_stay: bool = option(True, "FastMCTS: fork at a node whose score is near, but not at, 0 or 1.")
    dynamic_exploration: bool = option(True, "FastMCTS: scale exploration by the parent's score.")
    exploration: float = option(1.414, "FastMCTS: the exploration constant.")
    low_score: float = option(0.2, "FastMCTS: scores up to this are near 0.")
    high_score: float = option(0.8, "FastMCTS: scores from this are near 1.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(self, "strategy")
        require_range(self, "max_rollouts", "max_solutions", low=1)
        require_range(self, "max_pairs", "exploration", low=0)
        require_range(self, "low_score", "high_score", "test_size", low=0, high=1)

    def make_strategy(self) -> Strategy:
        if self.strategy == "rejection":
            return Rejection(self.max_rollouts, self.max_solutions if self.stop_early else None)
        enough = (self.max_solutions, self.max_pairs) if self.stop_early else None
        if self.strategy == "adaptive":
            return Adaptive(self.max_rollouts, enough, self.max_completion_length)
        return FastMCTS(
            self.max_rollouts,
            enough,
            self.adaptive_stay,
            self.dynamic_exploration,
            self.exploration,
            self.low_score,
            self.high_score,
        )


@dataclass
class DifficultyConfig(RunConfig):
    """Options of [`SearchDatasetBuilder.filter`] and `trl-search filter`."""

    kind: ClassVar[str] = "filter"
    fixed = (*RunConfig.fixed, "method", "against_chance")
    exported = ("threshold", "keep_unsolved", "min_pass_rate", "max_pass_rate", "test_size")

    temperature: float = option(0.5, "Sampling temperature. 0 is greedy.")
    top_p: float = option(0.9, "Sample from the likeliest tokens that add up to this probability.")
    method: str = option("mcts", "How to measure difficulty.", choices=["mcts", "pass_rate"])
    threshold: int = option(5, "MCTS: keep a problem if more iterations than this fail before it is solved.")
    max_iterations: int | None = option(
        None,
        "MCTS: go on for this many iterations, for the histogram. By default, stop once a problem's fate is known.",
    )
    keep_unsolved: bool = option(True, "Keep the problems that are never solved.")
    num_samples: int = option(50, "Pass rate: rollouts that the rate is over.")
    min_pass_rate: float = option(0.0, "Pass rate: keep problems from this rate.")
    max_pass_rate: float = option(0.2, "Pass rate: keep problems below this rate. 1 has no upper limit.")
    stop_early: bool = option(True, "Pass rate: stop a problem once the rest of its rollouts cannot matter.")
    against_chance: bool = option(
        True, "On yes/no and multiple-choice problems, count only what guessing does not explain."
    )
    test_size: float = option(0.0, "Share of the problems whose rows go to a `test` split.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(self, "method")
        require_range(self, "threshold", low=0)
        require_range(self, "num_samples", low=1)
        require_range(self, "max_iterations", low=self.threshold + 1)
        require_range(self, "min_pass_rate", "test_size", low=0, high=1)
        require_range(self, "max_pass_rate", low=self.min_pass_rate + 1e-9, high=1)

    @property
    def iteration_limit(self) -> int:
        """To leave out the unsolved, a search must go on long enough to tell them from the merely hard."""
        return self.max_iterations or max(self.threshold + 1, 0 if self.keep_unsolved else 50)

    def make_strategy(self) -> MCTSDifficulty | PassRate:
        if self.method == "mcts":
            return MCTSDifficulty(self.iteration_limit, self.against_chance)
        low = max(self.min_pass_rate, 0 if self.keep_unsolved else 1e-6)
        return PassRate(self.num_samples, low, self.max_pass_rate, self.against_chance, self.stop_early)


@dataclass
class EvalConfig(RunConfig):
    """Options of [`SearchDatasetBuilder.evaluate`] and `trl-search eval`."""

    kind: ClassVar[str] = "eval"

    num_samples: int = option(1, "Rollouts for each problem: the largest k of pass@k.")
    temperature: float = option(None, "Sampling temperature. By default greedy for one sample, and 1 for more.")

    def __post_init__(self) -> None:
        require_range(self, "num_samples", low=1)
        if self.temperature is None:
            self.temperature = float(self.num_samples > 1)
        super().__post_init__()
        if self.num_samples > 1 and not self.temperature:
            raise InputError("At `temperature` 0 all samples are the same. Raise it, or set `num_samples` to 1.")

    def make_strategy(self) -> Strategy:
        return Rejection(self.num_samples)
