"""Pack a trainer's batches wherever that leaves its results as they are."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from trl_search.engines.architecture import layers_outside_attention, trial_tolerance, without_adapter
from trl_search.packing import attention
from trl_search.packing.model import packed
from trl_search.packing.pack import IGNORE, Pack

logger = logging.getLogger(__name__)

LEAST_SAVING = 0.2
"""The share of its tokens that a batch on a GPU must lose. Gathering each path's keys can cost as much."""


class Packer:
    """Serves any TRL trainer. It reads nothing from it before the first batch, so it can be made first.

    `left_padded` says that its batches may be. `allows_dropout` suits a loss that is a sum over sequences: if those
    share their dropout masks, its gradient is on average the same.
    """

    def __init__(self, trainer: Any, left_padded: bool = False, allows_dropout: bool = False):
        self._trainer, self._left_padded, self._allows_dropout = trainer, left_padded, allows_dropout
        self._obstacles: dict[int, str | None] = {}
        self._said: set[str] = set()

    @contextmanager
    def packing(self, batch: dict[str, Any], *models: Any, merge_scores: bool = True) -> Iterator[bool]:
        """Inside, `model(**batch, fused_lm_head=True)` runs each shared token once, for each of `models`.

        A batch of `input_ids`, `attention_mask` and `labels` is packed. Any other stays padded, as do models whose
        results would change, and the reason is logged once. It gives whether such a batch can be packed.
        Under ZeRO-3 or FSDP every process must enter.
        """
        with ExitStack() as stack:
            if obstacle := self._obstacle(models) or _batch_obstacle(batch, self._left_padded):
                if obstacle not in self._said and self._trainer.accelerator.is_main_process:
                    logger.warning("Training on padded batches, without shared-prefix packing: %s.", obstacle)
                self._said.add(obstacle)
            else:
                pack = Pack.of(**batch, merge_scores=merge_scores)
                saving = 1 - pack.input_ids.numel() / batch["input_ids"].numel()
                for model in models if saving >= LEAST_SAVING or not pack.input_ids.is_cuda else ():
                    stack.enter_context(packed(self._unwrap(model), pack))
            yield obstacle is None

    def _obstacle(self, models: tuple[Any, ...]) -> str | None:
        args, accelerator = self._trainer.args, self._trainer.accelerator
        split = accelerator.parallelism_config
        if getattr(self._trainer, "_is_vision_dataset", False):
            return "the dataset has images"
        if split is not None and (split.cp_enabled or split.sp_enabled):
            return "sequences are split over processes"
        if args.neftune_noise_alpha or args.torch_compile:
            return "`neftune_noise_alpha` or `torch_compile` is set"
        for wrapped in models:
            if id(model := self._unwrap(wrapped)) not in self._obstacles:
                with accelerator.autocast():
                    known = _model_obstacle(model, self._allows_dropout)
                    self._obstacles[id(model)] = known or _trial(model, wrapped, args.device, self._left_padded)
            if obstacle := self._obstacles[id(model)]:
                return obstacle
        return None

    def _unwrap(self, model: Any) -> Any:
        return self._trainer.accelerator.unwrap_model(model, keep_torch_compile=False)


def _batch_obstacle(batch: dict[str, Any], left_padded: bool) -> str | None:
    if extra := set(batch) ^ {"input_ids", "attention_mask", "labels"}:
        return f"the batch {'has' if min(extra) in batch else 'lacks'} `{min(extra)}`"
    mask = batch["attention_mask"]
    if mask.ndim != 2 or ((mask[:, 1:] > mask[:, :-1]).sum(1) > (mask[:, 0] == 0) * left_padded).any():
        return "the batch is not right-padded"
    return None


def _model_obstacle(model: Any, allows_dropout: bool) -> str | None:
    """A known reason why packing would change this model's results."""
    causal_lm = without_adapter(model)
    config = causal_lm.config.get_text_config()
    adapters = getattr(model, "peft_config", {}).values()
    if not attention.supports(config._attn_implementation):
        return f"it uses `{config._attn_implementation}`, and packing needs `sdpa`, `eager` or FlashAttention"
    if any(each.is_prompt_learning or getattr(each, "alora_invocation_tokens", None) for each in adapters):
        return "its adapter depends on the place in the sequence"
    if getattr(config, "attn_temperature_tuning", False) or any(
        kind in str(getattr(config, "rope_parameters", "")) for kind in ("'dynamic'", "'longrope'")
    ):
        return "its attention depends on the length of the batch"
    if getattr(config, "attention_dropout", 0) or not allows_dropout and _dropouts(model):
        return "it has dropout, which shared tokens would share"
    return layers_outside_attention(causal_lm)


def _dropouts(model: Any) -> list[torch.nn.Dropout]:
    return [module for module in model.modules() if isinstance(module, torch.nn.Dropout) and module.p]


def _trial(model: Any, wrapped: Any, device: torch.device, left_padded: bool) -> str | None:
    """How a packed batch differed from a padded one, if it did. `wrapped` is what the trainer calls."""
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(4, min(100, model.config.get_text_config().vocab_size), (4, 24), generator=generator)
    ids[1, :6], ids[3, :14] = ids[0, :6], ids[1, :14]
    mask, labels = torch.ones_like(ids), ids.clone()
    if left_padded:  # A model with absolute positions counts the padding among them.
        mask[:, :3], labels[:, :4] = 0, IGNORE
    batch: dict[str, Any] = {
        "input_ids": ids.to(device),
        "attention_mask": mask.to(device),
        "labels": labels.to(device),
    }
    with torch.no_grad(), ExitStack() as undo:
        for dropout in _dropouts(model):
            undo.callback(dropout.train, dropout.training)
            dropout.eval()
        expected = wrapped(**batch, fused_lm_head=True).log_probs[:, 3 * left_padded :].float()
        try:
            with packed(model, Pack.of(**batch)):
                actual = wrapped(**batch, fused_lm_head=True).log_probs[:, 3 * left_padded :].float()
        except Exception as error:  # An unknown architecture can fail in any way.
            return f"a trial failed ({error!r})"
    if (actual - expected).abs().mean() / expected.std() < trial_tolerance(model, rounded=0.05):
        return None
    return "a trial gave other log-probabilities than a padded batch"
