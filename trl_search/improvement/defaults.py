"""The options of a stage that follow from the data and the device."""

import math
from collections.abc import Sequence
from typing import Any

import psutil

from trl_search.engines.model import ModelSource
from trl_search.improvement.config import ImproveConfig
from trl_search.improvement.launch import Launcher
from trl_search.precision import computes_in_bf16
from trl_search.search.catalog import SearchOptions

PILOT_PROBLEMS = 32
PILOT_LIMITS = (1024, 4096, 16384)
FEWEST_ROLLOUTS = 5
GROUP = 8
PROMPT_TOKENS = 256
"""What a prompt is taken to have, to size GRPO's batches."""
MICRO_BATCH_TOKENS = 4096

LORA = {"use_peft": True, "lora_r": 16, "lora_alpha": 32, "lora_dropout": 0.0, "lora_target_modules": "all-linear"}
RATES = {"sft": (1e-5, 1.5e-4), "dpo": (1e-6, 2e-5), "grpo": (1e-6, 2e-5)}
"""For all weights and for an adapter, in a run of at least a hundred steps."""
BUILD = {"temperature": 0.7, "max_solutions": 2, "max_pairs": 2, "reject_loops": True}
"""With few rows a problem, they are its shortest solutions, which cost least to train on."""


def length_limit(finished: Sequence[int]) -> int:
    """With room to spare for all but the longest twentieth of the solutions that ended in a pilot."""
    usual = sorted(finished)[math.ceil(0.95 * len(finished)) - 1]
    return 128 * math.ceil(1.5 * usual / 128)


def build_options(tokens: int | None, problems: int, mean_length: float) -> dict[str, Any]:
    """A budget goes to many small trees: a new problem teaches more than another solution of the same one."""
    if tokens is None:
        return BUILD
    rollouts = tokens / (problems * max(1, mean_length))
    return BUILD | {"max_rollouts": int(min(SearchOptions.max_rollouts, max(FEWEST_ROLLOUTS, rollouts)))}


def next_row(first_row: int, stats: dict[str, Any]) -> int:
    """After those that a search from `first_row` has finished, or every round would see the same few problems."""
    rows = stats["problems"] + stats["skipped"]
    return (first_row - 1 + rows - stats["unfinished"]) % rows + 1


class TrainingDefaults:
    def __init__(self, model: ModelSource, launcher: Launcher, config: ImproveConfig):
        self._model, self._processes, self._config = model, launcher.processes, config
        self._is_adapter = config.use_peft or model.adapter is not None

    def sft(self, rows: int, length: int) -> dict[str, Any]:
        return self._common("sft", 2 * rows, self._batch(rows), length) | {"num_train_epochs": 2, "max_length": None}

    def dpo(self, pairs: int, length: int) -> dict[str, Any]:
        own = {"num_train_epochs": 1, "beta": 0.4, "group_by_problem": True}
        return self._common("dpo", pairs, self._batch(pairs), 2 * length) | own

    def grpo(self, problems: int, max_completion_length: int) -> dict[str, Any]:
        group = self._config.section("grpo").get("num_generations", GROUP)
        prompts = min(problems, self._batch(problems))
        if prompts * group % self._processes:
            prompts = self._processes * max(1, prompts // self._processes)
        options = self._common("grpo", problems * group, prompts * group, PROMPT_TOKENS + max_completion_length)
        return options | {"num_train_epochs": 1, "num_generations": group}

    def _batch(self, rows: int) -> int:
        """Up to 32, but small enough for an epoch of some twenty steps."""
        return min(32, max(4, 2 ** int(math.log2(max(1, rows / 16)))))

    def _common(self, stage: str, rows: int, batch: int, length: int) -> dict[str, Any]:
        """A short run takes larger steps, or it would hardly move the model."""
        rate = RATES[stage][self._is_adapter] * min(3, max(1, math.sqrt(100 * batch / rows)))
        share = max(1, batch // self._processes)
        fitting = max(size for size in range(1, max(1, MICRO_BATCH_TOKENS // length) + 1) if not share % size)
        at_once = self._config.section(stage).get("per_device_train_batch_size", fitting)
        options = {
            "learning_rate": float(f"{rate:.2g}"),
            "per_device_train_batch_size": at_once,
            "gradient_accumulation_steps": max(1, share // at_once),
            # Trained weights stay in float32, where small steps are not rounded away.
            "dtype": "bfloat16" if self._is_adapter and computes_in_bf16(self._model.device) else "float32",
            "warmup_steps": 0.05,
            "logging_steps": 1,
            "save_steps": 100,
            "save_total_limit": 1,
            "resume_from_checkpoint": "latest",
        }
        if self._activations_fit(at_once * length):
            options["gradient_checkpointing"] = False
        return options | (LORA if self._config.use_peft else {})

    def _activations_fit(self, tokens: int) -> bool:
        """Only a CPU is asked: to ask a GPU would take some of its memory for this process."""
        text = self._model.config.get_text_config()
        if self._model.device.type != "cpu" or self._model.sees_images or not hasattr(text, "hidden_size"):
            return False
        activations = 120 * tokens * text.num_hidden_layers * text.hidden_size  # Bytes, in float32.
        return activations * self._processes < psutil.virtual_memory().total / 2
