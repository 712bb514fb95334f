"""Run a pack through a model while TRL's loss sees the padded batch that it asked for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import trl.trainer.utils

from trl_search.engines.architecture import layers_outside_attention, trial_tolerance, without_adapter
from trl_search.packing import attention
from trl_search.packing.pack import IGNORE, Pack

CPU_HEAD_TILE = 2048
"""Vocabulary entries that the LM head scores at a time. TRL's tiles suit a GPU, and swamp a CPU's caches."""

_PER_TOKEN_OUTPUTS = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1")
_BATCH_KEYS = {"input_ids", "attention_mask", "completion_mask", "ref_chosen_logps", "ref_rejected_logps"}


def pack_batch(batch: dict[str, Any]) -> Pack:
    labels = batch["input_ids"].masked_fill(batch["completion_mask"] == 0, IGNORE)
    return Pack.of(batch["input_ids"], batch["attention_mask"], labels)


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
            return args, kwargs | {"shift_labels": pack.scored_labels}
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

    def after_model(_: Any, args: Any, outputs: Any) -> None:
        config._attn_implementation = back_end
        for name in _PER_TOKEN_OUTPUTS if packing else ():
            if (scores := getattr(outputs, name)) is not None:
                setattr(outputs, name, pack.unpack_scores(scores))

    attention.follow_into_backward(causal_lm)
    with ExitStack() as undo:
        undo.callback(attention.current.reset, attention.current.set((pack, back_end)))
        undo.callback(setattr, config, "_attn_implementation", back_end)
        if pack.paths.is_cpu:
            undo.enter_context(narrow_head())
        undo.enter_context(model.register_forward_pre_hook(before_model, with_kwargs=True))
        undo.enter_context(causal_lm.base_model.register_forward_pre_hook(before_backbone, with_kwargs=True))
        undo.enter_context(causal_lm.base_model.register_forward_hook(after_backbone))
        undo.enter_context(model.register_forward_hook(after_model))
        yield


@contextmanager
def narrow_head() -> Iterator[None]:
    wide = trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE
    trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE = CPU_HEAD_TILE
    try:
        yield
    finally:
        trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE = wide


def batch_obstacle(batch: dict[str, Any]) -> str | None:
    """Why this batch cannot be packed exactly, if it cannot."""
    if extra := set(batch) - _BATCH_KEYS:
        return f"the batch has `{min(extra)}`"
    mask = batch["attention_mask"]
    return "the batch is not right-padded" if mask.ndim != 2 or (mask[:, 1:] > mask[:, :-1]).any() else None


def model_obstacle(model: Any, wrapped: Any) -> str | None:
    """Why packing would change this model's results, if it would. `wrapped` is what the trainer calls.

    Known causes are looked up. Then a trial must show that packed and padded batches give the same result.
    """
    causal_lm = without_adapter(model)
    config = causal_lm.config.get_text_config()
    adapters = getattr(model, "peft_config", {}).values()
    if config._attn_implementation not in attention.BACK_ENDS:
        return f"it uses `{config._attn_implementation}`, and packing needs `sdpa` or `eager`"
    if any(each.is_prompt_learning or getattr(each, "alora_invocation_tokens", None) for each in adapters):
        return "its adapter depends on the place in the sequence"
    if getattr(config, "attn_temperature_tuning", False) or any(
        kind in str(getattr(config, "rope_parameters", "")) for kind in ("'dynamic'", "'longrope'")
    ):
        return "its attention depends on the length of the batch"
    if getattr(config, "attention_dropout", 0) or any(
        isinstance(module, torch.nn.Dropout) and module.p for module in model.modules()
    ):
        return "it has dropout, which shared tokens would share"
    return layers_outside_attention(causal_lm) or _trial_obstacle(model, wrapped)


def _trial_obstacle(model: Any, wrapped: Any) -> str | None:
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(4, min(100, model.config.get_text_config().vocab_size), (4, 24), generator=generator)
    ids[1, :6], ids[3, :14] = ids[0, :6], ids[1, :14]
    ids = ids.to(next(model.parameters()).device)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids, "fused_lm_head": True}
    with torch.no_grad():
        expected = wrapped(**inputs).log_probs.float()
        try:
            with packed(model, Pack.of(ids, torch.ones_like(ids), ids)):
                actual = wrapped(**inputs).log_probs.float()
        except Exception as error:  # An unknown architecture can fail in any way.
            return f"a trial failed ({error!r})"
    if (actual - expected).abs().mean() / expected.std() < trial_tolerance(model, rounded=0.05):
        return None
    return "a trial gave other log-probabilities than a padded batch"
