"""Random models of real shapes, made so that a fault in attention shows through bfloat16's rounding."""

import gc
from dataclasses import dataclass

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from benchmarks.hardware import DEVICE


@dataclass(frozen=True)
class Shape:
    name: str
    hidden: int
    intermediate: int
    heads: int
    key_heads: int
    vocabulary: int
    layers: int = 28
    lengths: tuple[int, ...] = (1000, 8000)

    @property
    def key_width(self):
        return self.hidden // self.heads * self.key_heads

    @property
    def parameters(self):
        layer = self.hidden * (2 * self.hidden + 2 * self.key_width + 3 * self.intermediate)
        return self.layers * layer + 2 * self.vocabulary * self.hidden

    @property
    def layer_bytes(self):
        """What one layer's activations take for a token, generously."""
        return 2 * (5 * self.intermediate + 16 * self.hidden)

    def flops_a_token(self, length):
        return 2 * self.parameters + 2 * length * self.hidden * self.layers


REAL = [Shape("Qwen2.5-1.5B", 1536, 8960, 12, 2, 151936), Shape("Qwen2.5-7B", 3584, 18944, 28, 4, 152064)]
TOY = Shape("Toy", 64, 128, 4, 2, 512, layers=2, lengths=(24, 96))


def random_model(shape, attention="sdpa"):
    """With the usual initialisation a token attends to all others alike, so wrong keys would change little.

    Here it attends to a few, and each layer adds only a part to the hidden state, so rounding errors do not grow. The
    head is never tied to the embeddings, or the likeliest next token would always be the last one.
    """
    gc.collect()  # A trainer's cycles hold the last case's model.
    torch.manual_seed(0)
    config = Qwen2Config(
        hidden_size=shape.hidden,
        intermediate_size=shape.intermediate,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        vocab_size=shape.vocabulary,
        bos_token_id=1,
        eos_token_id=2,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
    )
    with torch.device(DEVICE):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation=attention)
    gains = {"q_proj": 2.5, "o_proj": shape.layers**-0.5, "down_proj": shape.layers**-0.5}
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            torch.nn.init.normal_(module.weight, std=gains.get(name.split(".")[-1], 1) * module.in_features**-0.5)
    torch.nn.init.normal_(model.get_input_embeddings().weight)
    return model.eval()


def random_ids(shape, rows, length):
    return torch.randint(8, shape.vocabulary, (rows, length), generator=torch.Generator().manual_seed(length))
