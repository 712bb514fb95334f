"""TRL's GRPO and ours. `prompts` is the number of groups in a step."""

import random

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from benchmarks.learning.trial import Trial
from trl_search import (
    DifficultyConfig,
    SearchConfig,
    SearchDatasetBuilder,
    SearchGRPOConfig,
    SearchGRPOTrainer,
    answer_reward,
)

GROWTH = 1.25
"""Of the cost, from one test to the next."""


def stock(trial: Trial, **options) -> None:
    _train(trial, GRPOTrainer, GRPOConfig, trial.problems, **options)


def ours(trial: Trial, selection: str = "all", search_tokens: int = 0, **options) -> None:
    """`selection` is `all`, `filter`, or `random` for as many as the filter keeps. `search_tokens` finds prefixes."""
    problems, builder = trial.problems, SearchDatasetBuilder(trial.setting.model)
    search = {"output_dir": trial.folder / "search", "seed": trial.seed, **trial.sampling}
    if selection == "filter":
        problems = builder.filter(problems, DifficultyConfig(**search)).selected.select_columns(["problem", "answer"])
    elif selection == "random":
        with trial.meter.paused():
            count = builder.filter(problems, DifficultyConfig(**search)).stats["selected"]
        problems = random.Random(trial.seed).sample(problems, count)
    elif search_tokens:
        config = SearchConfig(max_total_tokens=search_tokens, max_solutions=1, max_pairs=0, **search)
        options["search_runs"] = [builder.build(problems, config).path]
    _train(trial, SearchGRPOTrainer, SearchGRPOConfig, problems, **options)


def _train(trial, trainer_type, config_type, problems, rate: float, prompts=16, num_generations=8, **options) -> None:
    def is_due(step: int) -> bool:
        return step >= 8 and trial.meter.flops >= GROWTH * (trial.points[-1].flops if trial.points else 0)

    own = {"learning_rate": rate, "lr_scheduler_type": "constant", "max_steps": 10**6}
    own |= {"num_generations": num_generations, "per_device_train_batch_size": prompts * num_generations}
    own["max_completion_length"] = trial.setting.max_completion_length
    rows = Dataset.from_list([{"prompt": trial.setting.prompt(row), "answer": row["answer"]} for row in problems])
    config = config_type(**trial.training | own | options)
    model, adapter = trial.setting.load_model(), trial.setting.peft_config
    trial.train(trainer_type(model, answer_reward, config, rows, peft_config=adapter), test_when=is_due)
