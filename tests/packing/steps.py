"""A batch that branches, and one forward and backward pass on it."""

from contextlib import nullcontext

import torch
from trl.trainer.utils import add_fused_lm_head

from tests import tiny
from trl_search.packing.model import packed
from trl_search.packing.pack import IGNORE, Pack


def model_with_head(architecture="llama", **changes):
    model = tiny.model(architecture, **changes)
    add_fused_lm_head(model)
    return model.train()


def batch_of(*spans):
    """For each sequence, how many tokens it shares with the one before, and its length."""
    lengths = torch.tensor([length for _, length in spans])
    ids = torch.randint(7, 300, (len(spans), int(lengths.max())), generator=torch.Generator().manual_seed(0))
    for row, (shared, _) in enumerate(spans):
        ids[row, :shared] = ids[row - 1, :shared]
    mask = torch.arange(ids.shape[1]) < lengths[:, None]
    return {"input_ids": ids * mask, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, IGNORE)}


def step(model, batch, packs, forward_context=None, **kwargs):
    """The outputs and the gradients. As in a trainer, the backward pass comes after packing has ended."""
    model.zero_grad()
    with packed(model, Pack.of(**batch)) if packs else nullcontext(), forward_context or nullcontext():
        outputs = model(**batch, **kwargs, fused_lm_head=True)
    outputs.loss.backward()
    return dict(outputs), {name: weight.grad for name, weight in model.named_parameters()}
