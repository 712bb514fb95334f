"""The default engine against `generate`, on rows of one length that all run to the limit: `generate` at its best."""

import torch

from benchmarks.gpu.measure import Meter, ratios
from benchmarks.gpu.models import random_ids
from tests import tiny
from trl_search import EngineConfig
from trl_search.engines.base import Request, Sampling
from trl_search.engines.cudnn import without_cudnn_attention
from trl_search.engines.model import ModelSource
from trl_search.engines.transformers import TransformersEngine

NAME = "the engine against generate"
CHECKED_TOKENS = 32
SLACK = 0.15
"""How far below the likeliest the engine's greedy tokens may be, beyond twice as far as those of `generate`."""


def prompt_tokens(shape):
    return 8 * max(shape.lengths)


def memory(shape):
    keys_and_values = 4 * shape.layers * shape.key_width
    return 2 * shape.parameters + prompt_tokens(shape) * (keys_and_values + shape.layer_bytes * 3 // 4)


def forward_tokens(shape):
    """Tokens through the model: each side samples twice, and is judged once."""
    return 6 * prompt_tokens(shape)


def with_engine(model, prompts, tokens, temperature):
    engine = TransformersEngine(ModelSource(model, EngineConfig(), tiny.tokenizer()))
    requests = [Request(ids, tokens, seed, Sampling(temperature)) for seed, ids in enumerate(prompts.tolist())]
    return torch.tensor([list(completion.ids) for completion in engine.complete(requests)])


def with_generate(model, prompts, tokens, temperature):
    ids = prompts.to(model.device)
    drawing = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {}
    with without_cudnn_attention():
        output = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens, eos_token_id=None, **drawing
        )
    return output[:, -tokens:].cpu()


@torch.no_grad()
def worst_shortfall(model, prompts, completions):
    """How far a greedy token's logit lies below the largest in a plain forward pass, in standard deviations.

    Rounding may break a near tie either way, after which two right samplers write different texts. So each text is
    judged by itself.
    """
    shortfalls = []
    for prompt, completion in zip(prompts.to(model.device), completions.to(model.device), strict=True):
        ids = torch.cat([prompt, completion[:-1]])[None]
        logits = model(ids, use_cache=False, logits_to_keep=len(completion)).logits[0].float()
        shortfalls.append((logits.amax(1) - logits.gather(1, completion[:, None])[:, 0]) / logits.std(1))
    return torch.cat(shortfalls).max().item()


def run(model, shape, length):
    """As in a search, rows share their beginnings: four have the same first three quarters."""
    prompts, shared = random_ids(shape, prompt_tokens(shape) // length, length), length * 3 // 4
    prompts[:, :shared] = prompts[torch.arange(len(prompts)) // 4 * 4, :shared]
    shortfalls, meters = [], []
    for sampler in (with_engine, with_generate):
        shortfalls.append(worst_shortfall(model, prompts, sampler(model, prompts, CHECKED_TOKENS, temperature=0.0)))
        with Meter() as meter:
            sampler(model, prompts, min(256, length), temperature=1.0)
        meters.append(meter)
    limit = 2 * shortfalls[1] + SLACK
    check = f"greedy tokens fall short of the likeliest by {shortfalls[0]:.3f} at worst (limit {limit:.3f})"
    return shortfalls[0] <= limit, f"{ratios(*meters)}; {check}"
