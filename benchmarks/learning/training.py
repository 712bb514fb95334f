"""What the learning benchmarks share: their trainers' settings, the test, and the summary over seeds."""

import tempfile

import numpy as np
import torch
from scipy import stats
from transformers import AutoModelForCausalLM, PrinterCallback

from benchmarks import arithmetic
from benchmarks.hardware import TRAINING, autocast
from benchmarks.learning.race import make_builder
from trl_search import EvalConfig


def load(path):
    return AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)


def settings(seed: int, **options) -> dict:
    quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "logging_steps": 10**6}
    fast = TRAINING | {"gradient_checkpointing": False}
    return {"output_dir": tempfile.mkdtemp(), "seed": seed, **quiet, **fast, **options}


def trained(trainer):
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)


def accuracy(model, args) -> float:
    """Greedy, in percent, on `args.test`."""
    options = arithmetic.OPTIONS if args.arithmetic else {"max_completion_length": 272, "exclude": [args.problems]}
    with tempfile.TemporaryDirectory() as folder, autocast():
        config = EvalConfig(folder, max_problems=args.test_problems, **options)
        run = make_builder(model, args).evaluate(args.test, config)
        return 100 * run.stats["solved"] / run.stats["problems"]


def over_seeds(values) -> str:
    """The mean, with half the width of its 95% interval."""
    if len(values) < 2:
        return f"{values[0]:.1f}"
    return f"{np.mean(values):.1f} ± {stats.sem(values) * stats.t.ppf(0.975, len(values) - 1):.1f}"
