"""Run a pack through a model while TRL's loss sees the padded batch that it asked for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import trl.trainer.utils

from trl_search.engines.architecture import without_adapter
from trl_search.packing import attention
from trl_search.packing.pack import Pack

CPU_HEAD_TILE = 2048
"""Vocabulary entries that the LM head scores at a time. TRL's tiles suit a GPU, and swamp a CPU's caches."""

_PER_TOKEN_OUTPUTS = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1", "label_mask")


@contextmanager
def packed(model: Any, pack: Pack) -> Iterator[None]:
    """Inside, `model(..., fused_lm_head=True)` on the pack's batch runs each shared token once.

    `model` is a transformers or PEFT model, without the wrappers of distributed training.
    """
    causal_lm = without_adapter(model)
    config = causal_lm.config.get_text_config()
    back_end, packing = config._attn_implementation, False

    def before_model(_: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        nonlocal packing
        if packing := kwargs.get("fused_lm_head", False):
            config._attn_implementation = attention.ATTENTION
            count = kwargs.get("num_items_in_batch")
            count = max(1, int((pack.score_at >= 0).sum() if count is None else count))
            if (support := kwargs.get("support_ids")) is not None:  # This needs a pack with unmerged scores.
                kwargs = kwargs | {"support_ids": support[:, 1:][pack.score_at >= 0][None]}
            return args, kwargs | {"shift_labels": pack.scored_labels, "num_items_in_batch": count}
        return None

    def before_backbone(_: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # With a mask of ones, transformers does not take the jumps in the positions for borders between sequences.
        inputs = {"input_ids": pack.input_ids, "attention_mask": torch.ones_like(pack.input_ids)}
        return (args, kwargs | inputs | {"position_ids": pack.positions}) if packing else None

    def after_backbone(_: Any, args: Any, outputs: Any) -> None:
        if packing:
            hidden = outputs.last_hidden_state
            outputs.last_hidden_state = hidden.index_select(1, pack.scored_nodes.to(hidden.device))
            # The balancing loss counts every sequence's tokens.
            if routers := getattr(outputs, "router_logits", None):
                outputs.router_logits = tuple(logits[pack.node_at.flatten().to(logits.device)] for logits in routers)

    def after_model(_: Any, args: Any, kwargs: dict[str, Any], outputs: Any) -> None:
        config._attn_implementation = back_end
        if packing:
            once = outputs.log_probs.sum()
            for name in _PER_TOKEN_OUTPUTS:
                if (scores := getattr(outputs, name)) is not None:
                    setattr(outputs, name, pack.unpack_scores(scores))
            # A prediction counts in the loss once for each sequence that makes it.
            outputs.loss = outputs.loss + (once - outputs.log_probs.sum()) / kwargs["num_items_in_batch"]

    attention.follow_into_backward(causal_lm)
    with ExitStack() as undo:
        undo.callback(attention.current.reset, attention.current.set((pack, back_end)))
        undo.callback(setattr, config, "_attn_implementation", back_end)
        if pack.paths.is_cpu:
            undo.enter_context(narrow_head())
        undo.enter_context(model.register_forward_pre_hook(before_model, with_kwargs=True))
        undo.enter_context(causal_lm.base_model.register_forward_pre_hook(before_backbone, with_kwargs=True))
        undo.enter_context(causal_lm.base_model.register_forward_hook(after_backbone))
        undo.enter_context(model.register_forward_hook(after_model, with_kwargs=True))
        yield


@contextmanager
def narrow_head() -> Iterator[None]:
    wide = trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE
    trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE = CPU_HEAD_TILE
    try:
        yield
    finally:
        trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE = wide
