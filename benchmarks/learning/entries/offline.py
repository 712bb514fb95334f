"""Search, and then train. Such a job is sized before it starts, so each point of its curve is a run of its own."""

import math
import tempfile
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from itertools import groupby
from operator import attrgetter, itemgetter

from datasets import Dataset

from benchmarks.learning.clock.task import Walk
from benchmarks.learning.trial import Trial
from trl_search import BranchDPOConfig, BranchDPOTrainer, ImproveConfig, SearchConfig, SearchDatasetBuilder, SearchRun
from trl_search.engines.config import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.improvement import defaults
from trl_search.improvement.launch import Launcher
from trl_search.options import pick
from trl_search.trainers.sft import PackedSFTTrainer
from trl_search.trainers.sft_config import PackedSFTConfig


def rejection(
    trial: Trial, rate: float, tokens: int = 10_000, epochs: int = 1, batch: int = 8, rows: str = "all", **search
) -> None:
    """Sample each problem `samples` times until the tokens are spent, and train on the `rows` of `ROWS`."""
    for budget in _budgets(trial, tokens):
        model = trial.setting.load_model()
        dataset = ROWS[rows](_plain_search(trial, model, budget, **search))
        trial.test(_plain_sft(trial, model, dataset, rate, epochs, batch))


def _with_oracle(run: SearchRun) -> Dataset:
    """Each clock problem that was tried in vain gets its true solution for nothing."""
    rows, solved = run.sft.select_columns(["prompt", "completion"]).to_list(), set(run.sft["problem_id"])
    unsolved = {row["problem_id"]: row["prompt"] for row in run.rollouts if row["problem_id"] not in solved}
    for prompt in unsolved.values():
        solution = Walk.read(prompt[0]["content"]).true_solution()
        rows.append({"prompt": prompt, "completion": [{"role": "assistant", "content": solution}]})
    return Dataset.from_list(rows)


def _one_a_problem(choose, run: SearchRun) -> Dataset:
    problems = (rows for _, rows in groupby(run.sft, itemgetter("problem_id")))
    return Dataset.from_list([choose(rows, key=lambda row: len(row["completion"][0]["content"])) for rows in problems])


ROWS = {
    "all": attrgetter("sft"),
    "shortest": partial(_one_a_problem, min),
    "longest": partial(_one_a_problem, max),
    "oracle": _with_oracle,
}


def improve(
    trial: Trial,
    sft: float,
    dpo: float = 0,
    tokens: int = 10_000,
    rounds: int = 1,
    epochs: int | None = None,
    batch: int | None = None,
    **search,
) -> None:
    """The stages of `improve` with its defaults, in this process and without its evaluations.

    Its learning rates are for real models, so `sft` and `dpo` multiply them, and a stage with 0 is left out.
    `epochs` and `batch` are SFT's, and the other settings are those of `build`.
    """
    sections = {"sft": {"num_train_epochs": epochs, "per_device_train_batch_size": batch}, "dpo": {}}
    for budget in _budgets(trial, tokens):
        model, row = trial.setting.load_model(), 1
        options = defaults.build_options(budget // rounds, len(trial.problems), trial.start.mean_length) | search
        for number in range(rounds):
            run = _search(trial, model, budget // rounds, seed=trial.seed + 1000 * number, first_row=row, **options)
            row = defaults.next_row(row, run.stats)
            for stage, factor in (("sft", sft), ("dpo", dpo)):
                if factor and run.stats["rows"][stage]:
                    model = _train_as_improve(trial, model, run, stage, factor, sections[stage])
        trial.test(model)


def _train_as_improve(trial: Trial, model, run: SearchRun, stage: str, factor: float, section: dict):
    source, rows = ModelSource(trial.setting.model, EngineConfig()), run.load(stage)
    adapter, config = trial.setting.peft_config, ImproveConfig(trial.folder, use_peft=trial.setting.use_peft)
    usual = defaults.TrainingDefaults(source, Launcher(None, None), config)
    options = getattr(usual, stage)(len(rows), run.stats["longest_row_tokens"]) | trial.training
    options |= {name: value for name, value in section.items() if value}
    options["learning_rate"] *= factor
    given = {"train_dataset": rows, "peft_config": adapter}
    if stage == "sft":
        return trial.train(PackedSFTTrainer(model, pick(PackedSFTConfig, options), **given))
    reference = None if adapter else deepcopy(model)
    return trial.train(BranchDPOTrainer(model, reference, pick(BranchDPOConfig, options), **given))


def _budgets(trial: Trial, tokens: int) -> Iterator[int]:
    """They double until the trial is over or its problems are used up, and each starts the meter again."""
    spent = 0
    while not trial.is_over:
        trial.meter.restart()
        yield tokens
        if trial.meter.flops < 1.1 * spent:
            return
        tokens, spent = 2 * tokens, trial.meter.flops


def _search(trial: Trial, model, tokens: int, **options) -> SearchRun:
    config = SearchConfig(tempfile.mkdtemp(dir=trial.folder), max_total_tokens=tokens, **trial.sampling | options)
    return SearchDatasetBuilder(model).build(trial.problems, config)


def _plain_search(trial: Trial, model, tokens: int, samples: int = 1, **options) -> SearchRun:
    """A budget that is too large for so many samples of each problem gets more."""
    samples = max(samples, math.ceil(tokens / trial.start.mean_length / len(trial.problems)))
    options |= {"strategy": "rejection", "max_rollouts": samples, "max_solutions": samples, "max_pairs": 0}
    return _search(trial, model, tokens, seed=trial.seed, **options)


def _plain_sft(trial: Trial, model, rows: Dataset, rate: float, epochs: int, batch: int):
    """With our packing, so that the baseline pays for no padding either."""
    own = {"learning_rate": rate, "num_train_epochs": epochs, "per_device_train_batch_size": batch}
    config = PackedSFTConfig(warmup_steps=0.05, **trial.training | own)
    return trial.train(PackedSFTTrainer(model, config, train_dataset=rows, peft_config=trial.setting.peft_config))
