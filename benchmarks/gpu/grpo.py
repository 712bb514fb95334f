"""Our GRPO steps against TRL's, on full weights and the same completions. Half of the groups are dead."""

import tempfile

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.gpu import training
from benchmarks.gpu.measure import Meter, ratios
from benchmarks.gpu.models import random_ids
from benchmarks.hardware import DEVICE
from tests import tiny
from trl_search import SearchGRPOConfig, SearchGRPOTrainer

NAME = "SearchGRPOTrainer against GRPOTrainer"
STEPS, GROUP, MICRO_BATCHES = 2, 2, 2
memory = training.memory


def forward_tokens(shape):
    """Tokens through the model: a forward pass, its repetition, and a backward pass that counts twice."""
    return 2 * STEPS * 4 * MICRO_BATCHES * training.batch_tokens(shape)


class Steps(TrainerCallback):
    """The first step gives its gradients, and the last is timed."""

    def on_step_begin(self, args, state, control, **kwargs):
        self.meter = Meter().__enter__()

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.meter.__exit__()
        if not state.global_step:
            self.gradients = training.attention_gradients(model)


def reward(completions, **columns):
    return [float(place % (2 * GROUP) == 0) for place in range(len(completions))]


def train(trainer_type, config_type, model, ids):
    """A group's prompt is the first quarter of its first row."""
    start = ids.shape[1] // 4

    class Scripted(trainer_type):
        def _generate_single_turn(self, prompt_ids, images, num_generations):
            return ids[:, start:].tolist(), None, None

        def _generate(self, prompts):
            _, *rest = super()._generate(prompts)
            return ids[::GROUP, :start].repeat_interleave(GROUP, 0).tolist(), *rest

    steps, options = Steps(), tiny.QUIET | {"use_cpu": DEVICE == "cpu", "bf16": True, "max_steps": STEPS}
    options |= {"per_device_train_batch_size": len(ids) // MICRO_BATCHES, "gradient_accumulation_steps": MICRO_BATCHES}
    options |= {"num_generations": GROUP, "max_completion_length": ids.shape[1], "max_grad_norm": 0.0}
    with tempfile.TemporaryDirectory() as folder:
        config = config_type(folder, **options, optim="sgd", learning_rate=0.0)
        rows = Dataset.from_list([{"prompt": "The"}] * len(ids))
        trainer = Scripted(model, reward, config, rows, processing_class=tiny.tokenizer(), callbacks=[steps])
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    return steps


def run(model, shape, length):
    ids = random_ids(shape, MICRO_BATCHES * (training.batch_tokens(shape) // length), length)
    ours, theirs = train(SearchGRPOTrainer, SearchGRPOConfig, model, ids), train(GRPOTrainer, GRPOConfig, model, ids)
    passed, check = training.compare_gradients(ours.gradients, theirs.gradients)
    return passed, f"{ratios(ours.meter, theirs.meter)}; {check}"
