"""One seed of one entry: its model, its problems, and the test accuracy that it has reached at each cost."""

import json
import random
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, TrainerCallback

from benchmarks.hardware import DEVICE, TRAINING, autocast
from benchmarks.learning.costs import Point
from benchmarks.learning.meter import Meter
from trl_search import EngineConfig, check_answer
from trl_search.engines.base import Request, Sampling
from trl_search.engines.model import ModelSource
from trl_search.engines.transformers import TransformersEngine
from trl_search.improvement.defaults import LORA


class Scores(NamedTuple):
    accuracy: float
    mean_length: float
    cut_off: float


@dataclass(frozen=True)
class Setting:
    """The files have a `problem` and an `answer` on each line."""

    model: str
    train: Path
    test: Path
    max_problems: int
    instruction: str
    max_completion_length: int
    use_peft: bool = False

    @property
    def peft_config(self) -> LoraConfig | None:
        """The adapter that `improve` trains."""
        shape = {"r": LORA["lora_r"], "lora_alpha": LORA["lora_alpha"], "target_modules": LORA["lora_target_modules"]}
        return LoraConfig(task_type="CAUSAL_LM", **shape) if self.use_peft else None

    def load_model(self):
        return AutoModelForCausalLM.from_pretrained(self.model, dtype=torch.float32).to(DEVICE)

    def prompt(self, row: dict) -> list[dict]:
        return [{"role": "user", "content": "\n\n".join(filter(None, [row["problem"], self.instruction]))}]

    def test_scores(self, model) -> Scores:
        """With greedy decoding. A solution that is cut off is wrong."""
        tokenizer, rows = _tokenizer(self.model), read_rows(self.test)
        prompts = tokenizer.apply_chat_template(list(map(self.prompt, rows)), add_generation_prompt=True).input_ids
        source = ModelSource(model, EngineConfig(), tokenizer)
        engine, greedy = TransformersEngine(source), Sampling(temperature=0.0, stop_ids=source.stop_ids)
        with autocast():
            solutions = engine.complete([Request(ids, self.max_completion_length, 0, greedy) for ids in prompts])
        right = [
            not solution.truncated and check_answer(tokenizer.decode(solution.ids[:-1]), row["answer"])
            for solution, row in zip(solutions, rows, strict=True)
        ]
        lengths, cut_off = [len(each.ids) for each in solutions], [each.truncated for each in solutions]
        return Scores(fmean(map(bool, right)), fmean(lengths), fmean(cut_off))


@dataclass
class Trial:
    setting: Setting
    start: Scores
    seed: int
    target: float
    most_flops: float
    folder: Path
    meter: Meter
    points: list[Point] = field(default_factory=list)

    @property
    def problems(self) -> list[dict]:
        """The seed draws them from the pool, so entries with the same seed have the same ones."""
        rows = read_rows(self.setting.train)
        return random.Random(self.seed).sample(rows, min(len(rows), self.setting.max_problems))

    @property
    def sampling(self) -> dict[str, Any]:
        return {"instruction": self.setting.instruction, "max_completion_length": self.setting.max_completion_length}

    @property
    def training(self) -> dict[str, Any]:
        quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "logging_steps": 10**6}
        own = {"output_dir": str(self.folder / "training"), "seed": self.seed, "gradient_checkpointing": False}
        return own | quiet | TRAINING

    @property
    def is_over(self) -> bool:
        return any(point.accuracy >= self.target or point.flops >= self.most_flops for point in self.points)

    def test(self, model) -> None:
        """Note the cost so far, to which the test itself adds nothing."""
        flops, seconds = self.meter.flops, self.meter.seconds
        with self.meter.paused():
            scores = self.setting.test_scores(model)
        self.points.append(Point(flops, seconds, scores.accuracy, scores.cut_off))

    def train(self, trainer, test_when=lambda step: False):
        """Gives the trained model, with any adapter merged into it.

        It is tested after the steps that `test_when` picks, until the trial is over.
        """
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(_Testing(self, test_when))
        trainer.train()
        model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        return model.merge_and_unload() if isinstance(model, PeftModel) else model


class _Testing(TrainerCallback):
    def __init__(self, trial: Trial, test_when):
        self._trial, self._test_when = trial, test_when

    def on_step_end(self, args, state, control, model, **kwargs):
        if self._test_when(state.global_step):
            self._trial.test(model)
            control.should_training_stop |= self._trial.is_over


@cache
def read_rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@cache
def _tokenizer(model: str):
    return AutoTokenizer.from_pretrained(model)
