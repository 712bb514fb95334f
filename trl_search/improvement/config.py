from dataclasses import dataclass, field, fields
from typing import Any

from trl_search.builder.tracking import TrackingOptions
from trl_search.errors import InputError
from trl_search.options import as_dict, option, require_range, require_values
from trl_search.problems.config import ProblemConfig
from trl_search.rewards.arguments import RewardArguments
from trl_search.rewards.rewards import RewardOptions

STAGES = ("filter", "build", "sft", "dpo", "grpo")
SECTIONS = (*STAGES, "eval")
TRAINING = ("sft", "dpo", "grpo")

_SET_BY_IMPROVE = {"model_name_or_path", "dataset_name", "dataset_config", "dataset_split", "datasets", "output_dir"}
_SET_BY_IMPROVE |= {"push_to_hub", "resume_from_checkpoint", "test_size", "dry_run"}
_FOR_ALL_STAGES = {"instruction", "system_prompt", "prompt_template", "exclude", "use_peft"}
_FOR_ALL_STAGES |= {"problem_column", "answer_column", "image_column"}
_SIZES = {"per_device_train_batch_size", "gradient_accumulation_steps", "num_generations"}
"""`improve` calculates with these before their command has checked them."""


def _section(command: str) -> Any:
    return option(None, f"Options of `trl-search {command}` for that stage: a recipe's section, or JSON.")


@dataclass
class ImproveConfig(TrackingOptions, RewardOptions, RewardArguments, ProblemConfig):
    """Options of [`improve`] and `trl-search improve`. What is left out follows from the data and the device."""

    output_dir: str = field(
        default="", metadata={"help": "The folder for all stages. Running again with the same folder resumes."}
    )
    eval_dataset_name: list[str] | None = option(
        None, "Test sets: files, folders or `hub_id[:config[:split]]`. Problems that overlap them are not trained on."
    )
    test_size: float | None = option(
        None, "Without test sets: the share of the problems to test on. By default 20%%, and at most 1,000."
    )
    validation_size: float | None = option(
        None, "The share of the problems on which the best stage is chosen. By default 15%%, and at most 500."
    )
    instruction: str | None = option(  # type: ignore[assignment]
        None, "Added to each problem. By default the usual one, or none if the start validates better without it."
    )
    stages: list[str] | None = option(None, f"Some of: {', '.join(STAGES)}. By default build, sft and dpo.")
    num_rounds: int = option(1, "Times to go through the stages. Each round starts from the best model so far.")
    teacher_model_name_or_path: str | None = option(None, "A stronger model that does the search in `build`.")
    max_total_tokens: int | None = option(None, "What the searches may generate, together and in all rounds.")
    max_completion_length: int | None = option(None, "Tokens in a solution. By default a pilot finds what is needed.")
    use_peft: bool = option(False, "Train a LoRA adapter, and merge it at the end.")
    use_vllm: bool = option(False, "Sample with vLLM, in each stage's own process.")
    accelerate_config: str | None = option(None, "An accelerate config, which then launches the stages.")
    num_processes: int | None = option(None, "In place of the accelerate config's.")
    model_revision: str | None = option(None, "Branch, tag or commit of a model on the Hub.")
    trust_remote_code: bool = option(False, "Run the Python code that comes with the model.")
    processor_kwargs: dict | str | None = option(None, "Options of a vision-language processor, as JSON.")
    seed: int = option(42, "Seeds the searches and the training.")
    push_to_hub: bool = option(False, "Upload the data and the model at the end. Access is checked at the start.")
    hub_model_id: str | None = option(None, "The model's repository. By default the folder's name, under your own.")
    hub_public: bool = option(False, "Create public repositories, or allow pushing to them.")

    filter: dict | str | None = _section("filter")
    build: dict | str | None = _section("build")
    sft: dict | str | None = _section("sft")
    dpo: dict | str | None = _section("dpo")
    grpo: dict | str | None = _section("grpo")
    eval: dict | str | None = _section("eval")

    def __post_init__(self) -> None:
        require_values(ImproveConfig, vars(self))
        for parent in (ProblemConfig, RewardOptions, TrackingOptions):
            parent.__post_init__(self)
        if not self.output_dir:
            raise InputError("`output_dir` is required: it is the folder that the stages are kept in.")
        require_range(self, "num_rounds", "max_completion_length", "max_total_tokens", "num_processes", low=1)
        require_range(self, "test_size", "validation_size", low=1e-9, high=0.9)
        if self.eval_dataset_name is not None and self.test_size:
            raise InputError("`eval_dataset_name` and `test_size` both say what to test on. Give one.")
        if self.num_processes and not self.accelerate_config:
            raise InputError("`num_processes` needs an `accelerate_config`.")
        self.processor_kwargs = as_dict(self, "processor_kwargs")
        self._check_stages()
        for name in SECTIONS:
            self._check_section(name)

    @property
    def stage_names(self) -> list[str]:
        return [self.stages] if isinstance(self.stages, str) else list(self.stages or ("build", "sft", "dpo"))

    @property
    def tokens_a_search(self) -> int | None:
        searches = self.num_rounds * len({"filter", "build"} & set(self.stage_names))
        return self.max_total_tokens and self.max_total_tokens // searches

    @property
    def tries_bare_questions(self) -> bool:
        """A format cannot be required of a question that asks for none."""
        return self.instruction is None and not self.section("build").get("require_format")

    def section(self, name: str) -> dict[str, Any]:
        return as_dict(self, name) or {}

    def changed(self, options_type: type) -> dict[str, Any]:
        """Those of its options that are not at their defaults."""
        own = {each.name: getattr(self, each.name) for each in fields(options_type)}
        return {name: value for name, value in own.items() if value != getattr(options_type, name)}

    def _check_stages(self) -> None:
        stages = self.stage_names
        if stages != [name for name in STAGES if name in stages] or not set(stages) & set(TRAINING):
            raise InputError(
                f"`stages` are some of {', '.join(STAGES)}, in that order, and one must train. They are {stages}."
            )
        if ("build" in stages) != ("sft" in stages or "dpo" in stages):
            raise InputError("`build` makes the rows for `sft` and `dpo`, so `stages` must have it and one of them.")
        for name in ("teacher_model_name_or_path", "few_shot_examples"):
            if getattr(self, name) and "build" not in stages:
                raise InputError(f"`{name}` is for the stage `build`, which is not among the `stages`.")
        if self.max_total_tokens and not {"filter", "build"} & set(stages):
            raise InputError("`max_total_tokens` limits `filter` and `build`. To limit GRPO, give it `max_steps`.")
        if self.max_total_tokens and (self.tokens_a_search or 0) < (self.max_completion_length or 1):
            raise InputError(f"`max_total_tokens` leaves {self.tokens_a_search} for a search: less than one solution.")

    def _check_section(self, name: str) -> None:
        section = self.section(name)
        if section and name not in (*self.stage_names, "eval"):
            raise InputError(f"There are options for `{name}`, which is not among the `stages`. Add it there.")
        for key, value in section.items():
            if key in _SIZES and not (type(value) is int and value > 0):
                raise InputError(
                    f"In the options for `{name}`: `{key}` must be a whole number above 0, not {value!r}."
                )
            if key in _SET_BY_IMPROVE:
                raise InputError(f"`improve` sets `{key}` for each stage. Take it out of the options for `{name}`.")
            if key in _FOR_ALL_STAGES:
                raise InputError(f"`{key}` holds for all stages. Move it out of the options for `{name}`.")
            is_teachers = name == "build" and self.teacher_model_name_or_path
            if key in ("vllm_server_base_url", "chat_api_base_url") and name != "grpo" and not is_teachers:
                raise InputError(
                    f"A server would not have the weights that are trained, so `{key}` cannot be used for `{name}`. "
                    "Use `use_vllm`. A `teacher_model_name_or_path` may run on a server, named under `build`."
                )
