"""The savings that leave GRPO's gradient as it is."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.functional import pad
from trl import GRPOTrainer

from trl_search.packing.model import narrow_head
from trl_search.packing.packer import Packer
from trl_search.trainers.grpo.live_rows import SUMS_OVER_ROWS, Rows, batch_wide_term, is_live, regroup
from trl_search.trainers.split_model import outputs_on

logger = logging.getLogger(__name__)

Scores = tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]
"""Log-probabilities and, if they were asked for, entropies and the experts' balancing loss."""

_OF_TRAINED_ROWS = ("entropy", "sampling/", "vespo/")
"""How the names of the metrics begin that mean nothing for a batch with no live row."""


class PackedGRPOTrainer(GRPOTrainer):
    """Runs only the rows that have an advantage, packed.

    TRL's loss still sees every row, with zeros for those that were left out, so its divisors stay as they are.
    """

    def __init__(self, *args: Any, **kwargs: Any):
        self._packer = Packer(self, left_padded=True, allows_dropout=True)
        self._packs = True
        self._live: list[bool] | None = None
        """While the loss is computed, for each row of the batch, unless all count."""
        self._anyone_live = True
        self._put_off: list[Callable[..., Scores]] | None = None
        self._generated: dict[str, Any] | None = None
        super().__init__(*args, **kwargs)
        if (term := self._needs_dead_rows) and self.accelerator.is_main_process:
            logger.warning("Rows with no advantage are trained on too, because %s gives them a gradient.", term)

    @property
    def _needs_dead_rows(self) -> str | None:
        return batch_wide_term(self) or ("`beta`" if self.beta else None)

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Any]:
        if not self.model.training:
            return super()._generate_and_score_completions(inputs)
        if self._needs_dead_rows:
            batch = super()._generate_and_score_completions(inputs)
        else:
            # TRL scores the rows with the old policy before it knows their rewards.
            with self._putting_off_scores() as put_off:
                batch = super()._generate_and_score_completions(inputs)
            live = is_live(batch)
            for score in put_off:
                with torch.no_grad():
                    batch["old_per_token_logps"] = score(live.tolist())[0]
            if "sampling_per_token_logps" in batch:  # TRL's metrics pass over a NaN.
                batch["sampling_per_token_logps"][~live] = torch.nan
        self._generated = batch | {"row": torch.arange(len(batch["advantages"]))}
        return self._generated

    @contextmanager
    def _putting_off_scores(self) -> Iterator[list[Callable[..., Scores]]]:
        """Inside, the model scores nothing. Each time that TRL asks, the list gets a function that would."""
        self._put_off = []
        try:
            yield self._put_off
        finally:
            self._put_off = None

    def _prepare_inputs(self, generation_batch: Any) -> dict[str, Any]:
        inputs = super()._prepare_inputs(generation_batch)
        whole, self._generated = self._generated, None
        if whole is None or self.loss_type not in SUMS_OVER_ROWS or batch_wide_term(self):
            return inputs
        place = next(place for place, batch in enumerate(self._buffered_inputs) if batch is inputs)
        regroup(self._buffered_inputs, whole, self.args.gradient_accumulation_steps, by_prompt=self._packs)
        return self._buffered_inputs[place]

    def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> torch.Tensor:
        if not self.model.training or self._needs_dead_rows:
            return super()._compute_loss(model, inputs)
        live = is_live(inputs)
        self._live, self._anyone_live = live.tolist(), bool(self.accelerator.reduce(live.sum()))
        try:
            loss = super()._compute_loss(model, inputs)
        finally:
            self._live = None
        for name, values in self._metrics["train"].items():
            if not self._anyone_live and name.startswith(_OF_TRAINED_ROWS):
                values[-1] = float("nan")
        return loss

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        compute_entropy: bool = False,
        compute_aux_loss: bool = False,
        images: Any = None,
        sampling_mask: Any = None,
    ) -> Scores:
        rows = Rows(input_ids, attention_mask, logits_to_keep, images, sampling_mask)
        score = partial(self._score, model, rows, batch_size or len(input_ids), compute_entropy, compute_aux_loss)
        zeros = torch.zeros(len(input_ids), logits_to_keep, device=input_ids.device)
        if self._put_off is not None:
            self._put_off.append(score)
            return zeros, None, None
        if self._live is None:
            return score([True] * len(input_ids))
        shards = self.is_deepspeed_enabled or self.is_fsdp_enabled
        if not (self._anyone_live or self.accelerator.sync_gradients or shards or images):
            return zeros.clone().requires_grad_(), zeros, None

        log_probs, entropies, _ = score(self._live)
        assert entropies is not None
        live = torch.tensor(self._live, device=input_ids.device)[:, None]
        tokens = (attention_mask[:, -logits_to_keep:] * live).sum()
        total, count = self.accelerator.reduce(torch.stack([entropies.detach().sum(), tokens]))
        return log_probs, torch.where(live, entropies, total / count.clamp(min=1)), None  # The mean stays theirs.

    def _score(self, model: Any, rows: Rows, size: int, entropy: bool, balance: bool, live: list[bool]) -> Scores:
        """TRL's scores of the `live` rows, and zeros for the others. The model runs once for every `size` rows."""
        log_probs = entropies = torch.zeros(len(live), rows.width, device=rows.ids.device)
        balances = []
        for first in range(0, len(live), size):
            places = rows.to_run(range(first, min(first + size, len(live))), live)
            part = rows.select(places, live, self.pad_to_multiple_of or 1)
            with self._running(model, part):
                scores = super()._get_per_token_logps_and_entropies(
                    model, part.ids, part.mask, part.width, None, entropy, balance, part.images, part.support
                )
            index, room = torch.tensor(places, device=rows.ids.device), (0, rows.width - part.width)
            log_probs = log_probs.index_copy(0, index, pad(scores[0].float(), room))
            entropies = entropies.index_copy(0, index, pad(scores[1].float(), room)) if entropy else entropies
            balances.append(scores[2])
        kept = torch.tensor(live, device=rows.ids.device)[:, None]
        return (
            log_probs * kept,
            entropies * kept if entropy else None,
            torch.stack(balances).mean() if balance else None,
        )

    @contextmanager
    def _running(self, model: Any, rows: Rows) -> Iterator[None]:
        batch: dict[str, Any] = {"input_ids": rows.ids, "attention_mask": rows.mask, "labels": rows.labels}
        batch |= {"images": rows.images} if any(rows.images or ()) else {}
        with ExitStack() as stack:
            stack.enter_context(outputs_on(self.args.device, model))
            self._packs = stack.enter_context(self._packer.packing(batch, model, merge_scores=rows.support is None))
            if rows.ids.is_cpu:
                stack.enter_context(narrow_head())
            yield
