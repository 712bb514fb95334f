"""Describe a run, and refuse to continue it with anything that would make it another experiment."""

import hashlib
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from trl_search.builder.config import RunConfig
from trl_search.engines.model import ModelSource
from trl_search.errors import InputError
from trl_search.problems.reader import ProblemReader
from trl_search.record.record import Settings
from trl_search.rewards.calls import RewardFunc, function_name
from trl_search.sampling.policy import Sampler


def describe_run(
    config: RunConfig, source: ModelSource, sampler: Sampler, reader: ProblemReader, reward_func: RewardFunc
) -> Settings:
    prompter, rows = sampler.prompter, reader.rows
    examples = repr([(example.id, example.answer) for example in prompter.examples])
    template = getattr(source.processor, "chat_template", None)
    return Settings(
        kind=config.kind,
        options={field.name: _storable(getattr(config, field.name)) for field in fields(config)},
        experiment={
            "weights": source.fingerprint(),
            "chat template": template["default"] if isinstance(template, dict) else template,
            "processor_kwargs": source.engine.processor_kwargs,
            "few-shot examples": hashlib.sha256(examples.encode()).hexdigest()[:16],
            "step splitter": function_name(sampler.splitter),
            "reward function": function_name(reward_func),
        },
        model=source.name,
        public_model=source.public_name,
        dataset=rows.public_name,
        row_format="plain" if prompter.is_plain else "conversational" if prompter.survives_template() else "rendered",
        special_tokens=dict(getattr(source.tokenizer, "special_tokens_map", {})),
        features=rows.features and rows.features.to_dict(),
        image_column=reader.columns.image,
    )


def require_same_experiment(folder: Path, earlier: Settings, new: Settings, config: RunConfig) -> None:
    if earlier.kind != new.kind:
        raise InputError(f"{folder} holds a `{earlier.kind}` run. Use another `output_dir`.")
    # An option that a release has added since had its default then.
    old = earlier.experiment | {name: earlier.options.get(name, getattr(type(config), name)) for name in config.fixed}
    for name, value in (new.experiment | {name: new.options[name] for name in config.fixed}).items():
        if old[name] != value:
            values = f" ({old[name]!r} then, {value!r} now)" if len(f"{old[name]}{value}") < 250 else ""
            cure = "Judge its rollouts again with `trl-search export --regrade`" if "reward" in name else "Restore it"
            raise InputError(
                f"The run in {folder} was made with a different setting of `{name}`{values}, and going on would mix "
                f"two experiments. {cure}, or use another `output_dir`."
            )
    if new.options["max_completion_length"] < (limit := earlier.options["max_completion_length"]):
        raise InputError(f"The run in {folder} has a `max_completion_length` of {limit}, which can only be raised.")


def _storable(value: Any) -> Any:
    """Options may hold paths, and datasets where the command line has their names."""
    if isinstance(value, list | tuple):
        return None if any(isinstance(item, dict) for item in value) else [*filter(None, map(_storable, value))]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if type(value) in (str, int, float, bool, dict) else None
