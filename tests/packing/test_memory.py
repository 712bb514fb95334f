"""The bytes that a step holds, counted tensor by tensor, at 16,000 tokens a sequence."""

import weakref
from functools import cache, partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from tests.packing.steps import batch_of, model_with_head, step
from trl_search.packing import attention
from trl_search.packing.model import narrow_head

# The proportions of Qwen2.5-7B, 64 times narrower. So masks and indices weigh far more here than they do there.
NARROW = {"hidden_size": 56, "intermediate_size": 296, "num_attention_heads": 7, "num_key_value_heads": 1}
INDEX_BYTES = 96
"""For each token, and once for all layers: its place in the pack, and its own rotary angles."""


class Memory(TorchDispatchMode):
    """Counts the bytes of all live tensors. Attention is not computed, but gives zeros of the right layout."""

    def __init__(self):
        super().__init__()
        self.live, self.peak, self.before_backward = {}, 0, None

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if "flash_attention" in str(op):
            on_meta = tree_map(lambda each: each.to("meta") if torch.is_tensor(each) else each, (args, kwargs or {}))
            result = tuple(torch.zeros_like(each, device="cpu") for each in op(*on_meta[0], **on_meta[1]))
        else:
            result = op(*args, **kwargs or {})
        for storage in (each.untyped_storage() for each in tree_leaves(result) if torch.is_tensor(each)):
            if id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.peak = max(self.peak, sum(self.live.values()))
        if self.before_backward is None and torch._C._current_graph_task_id() >= 0:
            self.before_backward = sum(self.live.values())
        return result


def bytes_of(packs, shared=0, length=16000, checkpointing=False, **changes):
    """What is kept for the backward pass, and the peak. The padded batch is at its best: no padding, so no mask."""
    model = model_with_head(**NARROW, **changes, max_position_embeddings=length).bfloat16()
    if checkpointing:
        model.gradient_checkpointing_enable()
    batch = batch_of((0, length), (shared, length))
    with narrow_head(), Memory() as memory:
        step(model, batch, packs)
    return torch.tensor([memory.before_backward, memory.peak])


padded_bytes = cache(partial(bytes_of, packs=False))


@pytest.fixture(params=["cpu", "gpu", "masked"])
def kernel(request, monkeypatch):
    monkeypatch.setattr(attention, "can_use_flash_attention", lambda _: request.param == "gpu")
    if request.param == "masked":
        monkeypatch.setattr(attention, "_is_plain", lambda *_: False)


@pytest.mark.parametrize(
    ("kernel", "checkpointing"),
    [("cpu", False), ("gpu", False), ("gpu", True), ("masked", False)],
    indirect=["kernel"],
)
def test_with_nothing_to_share_packing_adds_only_its_indices(kernel, checkpointing):
    extra = bytes_of(packs=True, checkpointing=checkpointing) - padded_bytes(checkpointing=checkpointing)
    assert extra.max() <= 2 * 16000 * INDEX_BYTES


def test_sharing_half_of_one_sequence_saves_memory(kernel):
    assert (bytes_of(packs=True, shared=8000) <= 0.85 * padded_bytes(checkpointing=False)).all()


@pytest.mark.parametrize(
    "model", [{"attn_implementation": "eager"}, {"architecture": "gemma3_text"}], ids=["eager", "window"]
)
def test_eager_attention_and_sliding_windows_take_less_than_padded_just_past_one_block(model):
    options = model | {"length": attention.BLOCK + 1}
    assert (bytes_of(packs=True, **options) <= padded_bytes(**options)).all()
