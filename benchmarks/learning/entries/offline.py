"""Search, and then train. Such a job is sized before it starts, so each point of its curve is a run of its own."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import fields

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from benchmarks.learning.clock.task import Walk
from benchmarks.learning.trial import Trial
from trl_search import BranchDPOConfig, BranchDPOTrainer, ImproveConfig, SearchConfig, SearchDatasetBuilder
from trl_search.engines.config import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.improvement import defaults
from trl_search.improvement.launch import Launcher
from trl_search.trainers.sft import PackedSFTTrainer
from trl_search.trainers.sft_config import PackedSFTConfig

STAGES = {"sft": (PackedSFTTrainer, PackedSFTConfig), "dpo": (BranchDPOTrainer, BranchDPOConfig)}


def rejection(trial: Trial, samples: int = 1, temperature: float = 1.0, tokens: int = 20_000, **training) -> None:
    """Draw `samples` solutions of each problem until the tokens are spent, and train on the distinct right ones."""
    for budget in _budgets(trial, tokens):
        model = trial.setting.load_model()
        rows = _plain_search(trial, model, budget, samples, temperature).sft.select_columns(["prompt", "completion"])
        trial.test(_plain_sft(trial, model, rows, **training))


def oracle(trial: Trial, samples: int = 1, temperature: float = 1.0, tokens: int = 20_000, **training) -> None:
    """The same, and each clock problem that it tried in vain gets its true solution for nothing."""
    for budget in _budgets(trial, tokens):
        model = trial.setting.load_model()
        run = _plain_search(trial, model, budget, samples, temperature)
        rows, solved = run.sft.select_columns(["prompt", "completion"]).to_list(), set(run.sft["problem_id"])
        unsolved = {row["problem_id"]: row["prompt"] for row in run.rollouts if row["problem_id"] not in solved}
        for prompt in unsolved.values():
            solution = Walk.read(prompt[0]["content"]).true_solution()
            rows.append({"prompt": prompt, "completion": [{"role": "assistant", "content": solution}]})
        trial.test(_plain_sft(trial, model, Dataset.from_list(rows), **training))


def improve(trial: Trial, tokens: int = 20_000, rounds: int = 1, sft: float = 0, dpo: float = 0, **search) -> None:
    """The stages of `improve` with its defaults, in this process and without its evaluations.

    Its rates are for real models, so `sft` and `dpo` multiply them. A stage with 0 is left out.
    """
    source, problems = ModelSource(trial.setting.model, EngineConfig()), trial.problems
    training = defaults.TrainingDefaults(source, Launcher(None, None), ImproveConfig(trial.folder))
    for budget in _budgets(trial, tokens):
        model = trial.setting.load_model()
        for number in range(rounds):
            own = defaults.build_options(budget // rounds, len(problems), 20) | search
            share = problems[number * len(problems) // rounds :] + problems[: number * len(problems) // rounds]
            run = _search(trial, model, share, budget // rounds, seed=trial.seed + 1000 * number, **own)
            for name, factor in (("sft", sft), ("dpo", dpo)):
                if factor and (count := run.stats["rows"][name]):
                    trainer_type, config_type = STAGES[name]
                    options = getattr(training, name)(count, run.stats["longest_row_tokens"])
                    options = {each.name: options[each.name] for each in fields(config_type) if each.name in options}
                    config = config_type(**options | trial.training | {"learning_rate": factor * options["learning_rate"]})
                    extra = {"ref_model": __import__("copy").deepcopy(model)} if name == "dpo" else {}
                    model = trial.train(trainer_type(model, args=config, train_dataset=run.load(name), **extra))
        trial.test(model)


def _budgets(trial: Trial, tokens: int) -> Iterator[int]:
    """They double until the trial is over, and each starts the meter again."""
    while not trial.is_over:
        trial.meter.restart()
        yield tokens
        tokens *= 2


def _search(trial: Trial, model, problems, tokens: int, **options):
    config = SearchConfig(tempfile.mkdtemp(dir=trial.folder), max_total_tokens=tokens, **trial.sampling | options)
    return SearchDatasetBuilder(model).build(problems, config)


def _plain_search(trial: Trial, model, tokens: int, samples: int, temperature: float):
    options = {"strategy": "rejection", "max_rollouts": samples, "max_solutions": samples, "max_pairs": 0}
    return _search(trial, model, trial.problems, tokens, temperature=temperature, seed=trial.seed, **options)


def _plain_sft(trial: Trial, model, rows: Dataset, rate: float, epochs: int = 2, batch: int = 16):
    own = {"learning_rate": rate, "num_train_epochs": epochs, "per_device_train_batch_size": batch}
    return trial.train(SFTTrainer(model, SFTConfig(warmup_steps=0.05, **trial.training | own), train_dataset=rows))
