"""Each stage's command and options."""

import os
from pathlib import Path
from typing import Any

from trl_search.builder.tracking import TrackingOptions
from trl_search.errors import InputError
from trl_search.improvement.config import TRAINING, ImproveConfig
from trl_search.improvement.stages import Stage
from trl_search.problems.config import INSTRUCTION
from trl_search.record.settings import storable
from trl_search.rewards.arguments import RewardArguments
from trl_search.rewards.reward import Reward
from trl_search.rewards.rewards import RewardOptions

Data = dict[str, Any]
"""The options that name a dataset."""


class Plan:
    """`start` is the model that is to be improved. The first stages may settle `length` and `instruction`."""

    def __init__(self, start: str, config: ImproveConfig):
        self._start, self._config = start, config
        self.length = config.max_completion_length
        self.instruction = INSTRUCTION if config.instruction is None else config.instruction
        self._rewards = config.changed(RewardArguments)
        if given := config.reward_func:
            self._rewards["reward_func"] = list(
                map(_import_path, given if isinstance(given, list | tuple) else [given])
            )

    def stage(
        self, name: str, command: str, model: str, data: Data, defaults: Data | None = None, **own: Any
    ) -> Stage:
        """The user's section for the command comes last, and so decides."""
        config = self._config
        options = {"model_name_or_path": model, **data, **self._loading(model)}
        if command != "merge":
            options |= {"processor_kwargs": config.processor_kwargs} | self._tracking(name)
        if command in TRAINING and config.use_peft:
            options["use_peft"] = True
        if command not in ("sft", "dpo", "merge"):
            options |= self._sampling(command, is_teacher=model == self.teacher)
        given = {key: value for key, value in (options | own).items() if value is not None and value is not False}
        section = config.section(command) if command != "merge" else {}
        return Stage(name, command, {key: storable(value) for key, value in (given | section).items()}, defaults or {})

    @property
    def teacher(self) -> str | None:
        teacher = self._config.teacher_model_name_or_path
        return teacher and model_name(teacher)

    def _loading(self, model: str) -> dict[str, Any]:
        revision = self._config.model_revision if model == self._start else None
        return {"model_revision": revision, "trust_remote_code": self._config.trust_remote_code}

    def _tracking(self, name: str) -> dict[str, Any]:
        config = self._config
        if not config.report_to:
            return {}
        run_name = f"{config.run_name or Path(config.output_dir).name}-{name}"
        return config.changed(TrackingOptions) | {"run_name": run_name}

    def _sampling(self, command: str, is_teacher: bool) -> dict[str, Any]:
        config = self._config
        options = {"max_completion_length": self.length, "chat_template_kwargs": config.chat_template_kwargs}
        options |= self._rewards
        options["use_vllm"] = config.use_vllm and not (is_teacher and "chat_api_base_url" in config.section(command))
        if command == "grpo":
            return options
        options |= config.changed(RewardOptions)
        # The prompts have both already. A search must still know them, to tell what the question itself is.
        options |= {"instruction": self.instruction, "system_prompt": config.system_prompt}
        if command == "build" and config.few_shot_examples:
            options |= {"few_shot_examples": config.few_shot_examples, "num_few_shot": config.num_few_shot}
        return options


def model_name(model: Any) -> str:
    """A Hub id as it is, and a folder by its whole path, which an adapter then records."""
    if not isinstance(model, str | os.PathLike):
        raise InputError("Each stage loads the model in a process of its own, so give its folder or its Hub id.")
    return str(path.resolve()) if (path := Path(model).expanduser()).is_dir() else os.fspath(model)


def _import_path(function: Any) -> str:
    if isinstance(function, str):
        return function
    if not (reward := Reward(function, None)).is_importable:
        raise InputError(
            f"Each stage imports the reward {reward.name} in a process of its own. Define it at the top of a module "
            "other than the script that is run, and import it from there."
        )
    return str(reward.identity)
