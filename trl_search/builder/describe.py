"""What a run records of itself."""

import hashlib
from dataclasses import fields

from trl_search.builder.config import RunConfig
from trl_search.builder.tracking import TrackingOptions
from trl_search.engines.vllm import sampling_fingerprint
from trl_search.problems.sources.rows import Rows
from trl_search.record.settings import RETIRED_OPTIONS, Settings, describe_rewards, describe_strategy, storable
from trl_search.rewards.identity import identify
from trl_search.rewards.rewards import Rewards
from trl_search.sampling.policy import Policy
from trl_search.search.strategy import Strategy


def describe_run(config: RunConfig, strategy: Strategy, policy: Policy, rewards: Rewards, rows: Rows) -> Settings:
    source = policy.source
    examples = repr([(example.id, example.answer) for example in policy.examples])
    unrecorded = {field.name for field in fields(TrackingOptions)}
    names = [field.name for field in fields(config) if field.name not in unrecorded]
    return Settings(
        kind=config.kind,
        options={name: storable(getattr(config, name)) for name in names},
        strategy=describe_strategy(strategy),
        rewards=describe_rewards(rewards),
        splitter=vars(identify(policy.splitter)),
        experiment={
            "weights": source.fingerprint(),
            "served model": source.served_name,
            "processor_kwargs": source.engine.processor_kwargs,
            "vllm_kwargs": sampling_fingerprint(source.engine.vllm_kwargs),
            "few-shot examples": hashlib.sha256(examples.encode(errors="replace")).hexdigest()[:16],
        },
        template=source.template.stored() if source.template else None,
        model=source.name,
        public_model=source.public_name,
        dataset=rows.public_name,
        features=rows.features and rows.features.to_dict(),
    )


def carry_over(earlier: Settings, settings: Settings) -> None:
    """What a run keeps when it goes on. Its split and its student stay, unless the new command asks for others."""
    settings.grading, settings.student = earlier.grading, earlier.student
    settings.experiment["served model"] = settings.experiment["served model"] or earlier.experiment["served model"]
    for name in {"test_size", "keep_conversational"} & settings.options.keys() & earlier.options.keys():
        if not settings.options[name] or settings.options[name] == earlier.options[name]:
            settings.exported[name] = earlier.export_options[name]
    settings.options |= {name: earlier.options[name] for name in RETIRED_OPTIONS if name in earlier.options}
