"""Find before the first stage what would stop a later one."""

from trl_search.engines.config import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.engines.vllm import require_vllm
from trl_search.errors import InputError
from trl_search.improvement.config import SECTIONS, ImproveConfig
from trl_search.improvement.defaults import TrainingDefaults
from trl_search.improvement.launch import Launcher
from trl_search.improvement.plan import Plan
from trl_search.improvement.split import Split


def check_models(start: ModelSource, plan: Plan, config: ImproveConfig, split: Split) -> None:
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


def check_sections(start: ModelSource, plan: Plan, config: ImproveConfig, split: Split, launcher: Launcher) -> None:
    sections = {
        command: plan.stage(command, command, start.name, {}).chosen for command in filter(config.section, SECTIONS)
    }
    if "grpo" in sections:
        usual = TrainingDefaults(start, launcher, config).grpo(split.sizes["train"], plan.length or 1024)
        sections["grpo"] = options = usual | sections["grpo"]
        options["gradient_accumulation_steps"] *= (
            launcher.processes
        )  # The one process that checks has the whole batch.
    if sections:
        launcher.check(sections)
