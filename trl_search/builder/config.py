"""The options of each kind of run."""

from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

from trl_search.builder.tracking import TrackingOptions
from trl_search.errors import InputError
from trl_search.options import option, require_range, require_values
from trl_search.sampling.config import RolloutConfig
from trl_search.search.catalog import SearchOptions, built_in_strategy
from trl_search.search.difficulty import DifficultyOptions
from trl_search.search.strategy import Strategy


@dataclass
class RunConfig(TrackingOptions, RolloutConfig):
    """What every run that is recorded in a folder has."""

    kind: ClassVar[str]
    fixed: ClassVar[tuple[str, ...]] = (
        *("temperature", "top_p", "top_k", "generation_kwargs", "stop_strings", "seed"),
        *("instruction", "system_prompt", "prompt_template", "chat_template_kwargs", "num_few_shot"),
    )
    """The options that a resumed run must keep, beside its strategy's and its rewards'."""
    exported: ClassVar[tuple[str, ...]] = ()
    """The options that `export` can change."""

    output_dir: str = field(
        default="", metadata={"help": "The run's folder. Running again with the same folder resumes."}
    )
    max_total_tokens: int | None = option(None, "Generate at most this many tokens in the whole run.")
    first_row: int = option(1, "Begin at this row and take earlier ones last, so that a budget goes to new problems.")
    push_to_hub: bool = option(False, "Upload the datasets and the card at the end. Access is checked at the start.")
    hub_dataset_id: str | None = option(None, "Repository to push to. By default the folder's name, under your own.")
    hub_public: bool = option(False, "Create a public repository, or allow pushing to one.")

    def __post_init__(self) -> None:
        require_values(type(self), vars(self))
        RolloutConfig.__post_init__(self)
        TrackingOptions.__post_init__(self)
        if not self.output_dir:
            raise InputError("`output_dir` is required: it is the folder that the run is kept in.")
        require_range(self, "max_total_tokens", low=self.max_completion_length)
        require_range(self, "first_row", low=1)

    @property
    def folder(self) -> Path:
        return Path(self.output_dir).expanduser()

    def for_pilot(self, folder: str) -> Self:
        """The same search, kept in `folder` alone and with all its rows in one split."""
        pilot = copy(self)
        pilot.output_dir, pilot.report_to, pilot.push_to_hub = folder, [], False
        if isinstance(pilot, SplitConfig):
            pilot.test_size = 0.0
        return pilot

    def make_strategy(self) -> Strategy:
        """Override this to search with a strategy of your own."""
        return built_in_strategy(self.kind, vars(self))


@dataclass
class SplitConfig(RunConfig):
    test_size: float = option(0.0, "Share of the problems whose rows go to a `test` split.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "test_size", low=0, high=1)


@dataclass
class SearchConfig(SearchOptions, SplitConfig):
    """Options of [`SearchDatasetBuilder.build`] and `trl-search build`."""

    kind: ClassVar[str] = "build"
    exported = (*SearchOptions.row_options, "test_size", "keep_conversational")

    keep_conversational: bool = option(
        False, "Write bare conversations, even if the model's own template would not train on them as sampled."
    )

    def __post_init__(self) -> None:
        SplitConfig.__post_init__(self)
        SearchOptions.__post_init__(self)


@dataclass
class DifficultyConfig(DifficultyOptions, SplitConfig):
    """Options of [`SearchDatasetBuilder.filter`] and `trl-search filter`."""

    kind: ClassVar[str] = "filter"
    exported = ("threshold", "keep_unsolved", "min_pass_rate", "max_pass_rate", "test_size")

    temperature: float = option(0.5, "Sampling temperature. 0 is greedy.")
    top_p: float = option(0.9, "Sample from the likeliest tokens that add up to this probability.")

    def __post_init__(self) -> None:
        SplitConfig.__post_init__(self)
        DifficultyOptions.__post_init__(self)


@dataclass
class EvalConfig(RunConfig):
    """Options of [`SearchDatasetBuilder.evaluate`] and `trl-search eval`."""

    kind: ClassVar[str] = "eval"

    num_samples: int = option(1, "Rollouts for each problem: the largest k of pass@k.")
    temperature: float = option(None, "Sampling temperature. By default greedy for one sample, and 1 for more.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "num_samples", low=1)
        if self.temperature is None:
            self.temperature = float(self.num_samples > 1)
        if self.num_samples > 1 and not self.temperature:
            raise InputError("At `temperature` 0 all samples are the same. Raise it, or set `num_samples` to 1.")


CONFIGS: dict[str, type[RunConfig]] = {each.kind: each for each in (SearchConfig, DifficultyConfig, EvalConfig)}
