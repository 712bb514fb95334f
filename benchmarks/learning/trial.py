"""One seed of one entry: its model, its problems, and the test accuracy that it has reached at each cost."""

import json
import random
from dataclasses import dataclass, field
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, TrainerCallback

from benchmarks.hardware import DEVICE, TRAINING, autocast
from benchmarks.learning.costs import Point
from benchmarks.learning.meter import Meter
from trl_search import check_answer

TEST_BATCH = 500


class Scores(NamedTuple):
    accuracy: float
    mean_length: float


@dataclass(frozen=True)
class Setting:
    """The files have a `problem` and an `answer` on each line."""

    model: str
    train: Path
    test: Path
    max_problems: int
    instruction: str
    max_completion_length: int

    def load_model(self):
        return AutoModelForCausalLM.from_pretrained(self.model, dtype=torch.float32).to(DEVICE)

    def prompt(self, row: dict) -> list[dict]:
        return [{"role": "user", "content": "\n\n".join(filter(None, [row["problem"], self.instruction]))}]

    def test_scores(self, model) -> Scores:
        """Greedy, from `generate`, so that no entry is judged by the engine that it trained with."""
        tokenizer, rows, right, tokens = _tokenizer(self.model), read_rows(self.test), 0, 0
        was_training = model.training
        model.eval()
        for batch in batched(rows, TEST_BATCH, strict=False):
            inputs = tokenizer.apply_chat_template(
                list(map(self.prompt, batch)), add_generation_prompt=True, padding=True, return_tensors="pt"
            ).to(DEVICE)
            with autocast():
                ids = model.generate(
                    **inputs, do_sample=False, use_cache=True, max_new_tokens=self.max_completion_length
                )
            ids = ids[:, inputs.input_ids.shape[1] :]
            tokens += int((ids != tokenizer.pad_token_id).sum())
            texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
            right += sum(bool(check_answer(text, row["answer"])) for text, row in zip(texts, batch, strict=True))
        model.train(was_training)
        return Scores(right / len(rows), tokens / len(rows))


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
            self.points.append(Point(flops, seconds, self.setting.test_scores(model).accuracy))

    def train(self, trainer, test_when=lambda step: False):
        """Gives the trained model. It is tested after the steps that `test_when` picks, until the trial is over."""
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(_Testing(self, test_when))
        trainer.train()
        return trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)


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
    return AutoTokenizer.from_pretrained(model, padding_side="left")
