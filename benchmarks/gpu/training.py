"""DPO steps on full weights with checkpointing, packed against padded. With no padding, TRL's batch is at its best."""

import copy
import tempfile

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback

from benchmarks.gpu.measure import Meter, ratios
from benchmarks.gpu.models import random_ids
from benchmarks.hardware import DEVICE
from tests import tiny
from trl_search import BranchDPOConfig, BranchDPOTrainer

NAME = "packed against padded"
STEPS = 6
TOLERANCE = 0.1
"""The relative error that the gradient of any attention matrix may have."""


def batch_tokens(shape):
    return 2 * max(shape.lengths)


def memory(shape):
    """Weights and gradients, the head's gradient in float32, each layer's input, and one layer's backward pass."""
    weights = 4 * shape.parameters + 8 * shape.vocabulary * shape.hidden
    return weights + batch_tokens(shape) * (2 * shape.layers * shape.hidden + 2 * shape.layer_bytes)


def forward_tokens(shape):
    """Tokens through the model: the policy, the reference, the policy again, and a backward pass that counts twice."""
    return STEPS * 5 * batch_tokens(shape)


def pairs(shape, length):
    """The sides of a pair share about their first half, which carries no loss. So packing saves a quarter."""
    ids = random_ids(shape, batch_tokens(shape) // length, length)
    chosen, rejected = ids.chunk(2)
    shared = torch.arange(length) < length // 2 + torch.arange(len(chosen))[:, None]
    ids = torch.cat([chosen, torch.where(shared, chosen, rejected)])
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "completion_mask": (~shared).repeat(2, 1).long()}


class TakeTurns(TrainerCallback):
    """Packs every other step. The first step of each kind gives its gradients, and the others are timed."""

    def __init__(self):
        self.meters, self.gradients = {True: [], False: []}, {}

    def on_step_begin(self, args, state, control, **kwargs):
        args.pack_shared_prefixes = bool(state.global_step % 2)
        self.meter = Meter().__enter__()

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.meter.__exit__()
        if args.pack_shared_prefixes in self.gradients:
            self.meters[args.pack_shared_prefixes].append(self.meter)
        else:
            self.gradients[args.pack_shared_prefixes] = attention_gradients(model)


def attention_gradients(model):
    matrices = [weight for name, weight in model.named_parameters() if "attn" in name and weight.ndim == 2]
    return [weight.grad.to("cpu", copy=True) for weight in matrices]


def compare_gradients(ours, theirs):
    errors = [
        (own.float() - other.float()).norm() / other.float().norm() for own, other in zip(ours, theirs, strict=True)
    ]
    error = torch.stack(errors).max().item()
    return error <= TOLERANCE, f"gradients differ by {error:.3f} at worst (limit {TOLERANCE})"


def run(model, shape, length):
    """The reference shares the policy's weights, which never move. So no rounding in a margin scales the gradient."""
    reference = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    batch, turns, tokens = pairs(shape, length), TakeTurns(), []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, output: tokens.append(ids[0].numel()))
    with tempfile.TemporaryDirectory() as folder:
        options = tiny.QUIET | {"use_cpu": DEVICE == "cpu", "bf16": True, "max_steps": STEPS}
        config = BranchDPOConfig(folder, **options, optim="sgd", learning_rate=0.0, max_grad_norm=0.0)
        rows = Dataset.from_list([{"prompt": "The collator", "chosen": " gives", "rejected": " the batch"}])
        trainer = BranchDPOTrainer(
            model, reference, config, lambda _: batch, rows, processing_class=tiny.tokenizer(), callbacks=[turns]
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    if tokens[-1] == batch["input_ids"].numel():
        return False, "the trainer did not pack; its warning says why"

    passed, check = compare_gradients(turns.gradients[True], turns.gradients[False])
    fastest = (min(turns.meters[packs], key=lambda meter: meter.seconds) for packs in (True, False))
    return passed, f"{ratios(*fastest)}; {check}"
