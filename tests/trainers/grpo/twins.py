"""TRL's trainer and ours, on the same completions."""

import random

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from tests import tiny
from trl_search import SearchGRPOConfig, SearchGRPOTrainer

OPTIONS = tiny.QUIET | {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4, "num_generations": 4}
OPTIONS |= {"max_steps": 2, "logging_steps": 1, "max_completion_length": 12, "shuffle_dataset": False}
OPTIONS |= {"optim": "sgd", "learning_rate": 0.05, "max_grad_norm": 0.0, "gradient_checkpointing": False}


def prompts(live):
    """Of different lengths. `live` says for each whether its rewards differ."""
    return Dataset.from_list(
        [
            {"prompt": [{"role": "user", "content": f"What is {'the sum of ' * (n % 3)}{n}?"}], "live": bool(each)}
            for n, each in enumerate(live)
        ]
    )


def reward(completion_ids, live, **columns):
    return [sum(ids) % 5 / 4 if differs else 1.0 for ids, differs in zip(completion_ids, live, strict=True)]


class Scripted:
    """Some completions begin alike, and some are cut off."""

    def _generate_single_turn(self, prompt_ids, images, num_generations):
        rng = random.Random(f"{self._step} {self.accelerator.process_index}")
        completions = [
            rng.choices([20, 21], k=2) + rng.choices(range(7, 300), k=rng.randrange(14)) for _ in prompt_ids
        ]
        self._prefix_lengths = []
        return [[*ids, 2][:12] for ids in completions], None, None


class Theirs(Scripted, GRPOTrainer):
    config = GRPOConfig


class Ours(Scripted, SearchGRPOTrainer):
    config = SearchGRPOConfig


class Gradients(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.steps.append(
            {name: each.grad.clone() for name, each in model.named_parameters() if each.grad is not None}
        )


def train(kind, model, folder, rows, arguments=None, **options):
    """The trainer, with the `gradients` of each step and the `shapes` of the ids that its model has read."""
    torch.manual_seed(0)
    gradients = Gradients()
    trainer = kind(
        model, reward, kind.config(folder, **OPTIONS | options), rows, callbacks=[gradients], **arguments or {}
    )
    trainer.gradients, trainer.shapes = gradients.steps, []
    embeddings = trainer.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, ids, output: trainer.shapes.append(tuple(ids[0].shape)))
    trainer.train()
    return trainer
