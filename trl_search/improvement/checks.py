"""Find before the first stage what would stop a later one."""

from typing import Any

from trl_search.engines.config import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.engines.vllm import require_vllm
from trl_search.errors import InputError
from trl_search.improvement.config import SECTIONS, ImproveConfig
from trl_search.improvement.defaults import TrainingDefaults
from trl_search.improvement.launch import Launcher
from trl_search.improvement.plan import Plan, model_name
from trl_search.improvement.split import Split
from trl_search.options import pick
from trl_search.rewards.arguments import RewardArguments
from trl_search.rewards.rewards import Rewards


def prepare(model: Any, problems: Any, config: ImproveConfig) -> tuple[ModelSource, Launcher, Plan, Split]:
    """Reads and checks everything, and writes nothing."""
    name = model_name(model)
    launcher, plan = Launcher(config.accelerate_config, config.num_processes), Plan(name, config)
    config.require_trackers()
    split = Split(problems, config, Rewards(pick(RewardArguments, vars(config)).make(), config))
    loading = {
        option: getattr(config, option) for option in ("model_revision", "trust_remote_code", "processor_kwargs")
    }
    start = ModelSource(name, EngineConfig(**loading))
    _check_models(start, plan, config, split)
    _check_sections(start, plan, config, split, launcher)
    return start, launcher, plan, split


def _check_models(start: ModelSource, plan: Plan, config: ImproveConfig, split: Split) -> None:
    if config.use_vllm:
        require_vllm()
    models, building = [start], config.section("build")
    if plan.teacher and "chat_api_base_url" not in building:
        engine = EngineConfig(
            model_revision=building.get("model_revision"), trust_remote_code=config.trust_remote_code
        )
        models.append(ModelSource(plan.teacher, engine))
    for model in models:
        if model.template and split.has_images and not model.sees_images:
            raise InputError(f"The problems have images, and {model.name} is not a vision-language model.")


def _check_sections(start: ModelSource, plan: Plan, config: ImproveConfig, split: Split, launcher: Launcher) -> None:
    sections = {
        command: plan.stage(command, command, start.name, {}).chosen for command in filter(config.section, SECTIONS)
    }
    if "grpo" in sections:
        usual = TrainingDefaults(start, launcher, config).grpo(split.sizes["train"], plan.length or 1024)
        sections["grpo"] = options = usual | sections["grpo"]
        # The one process that checks has the whole batch.
        options["gradient_accumulation_steps"] *= launcher.processes
    if sections:
        launcher.check(sections)
