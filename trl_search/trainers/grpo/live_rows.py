"""Leave out the rows that add nothing to the gradient, and bring the rows of a group together."""

from dataclasses import dataclass, replace
from math import gcd
from typing import Any, Self

import torch
from trl.trainer.utils import permute_sequence_dict

from trl_search.packing.pack import IGNORE

SUMS_OVER_ROWS = {"grpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo"}
"""The losses in which a row counts the same in any batch of its optimizer step."""


def batch_wide_term(trainer: Any) -> str | None:
    """An option with which the loss depends on all the rows of a batch, whatever their advantages."""
    if trainer.entropy_coef or trainer.use_adaptive_entropy:
        return "the entropy bonus"
    if trainer.top_entropy_quantile < 1:
        return "`top_entropy_quantile`"
    return "the experts' balancing loss" if trainer.aux_loss_enabled else None


def is_live(batch: dict[str, Any]) -> torch.Tensor:
    """For each row, whether it has an advantage and a token that carries it."""
    return batch["advantages"].view(len(batch["advantages"]), -1).any(1) & batch["completion_mask"].any(1)


def regroup(batches: list[dict[str, Any]], whole: dict[str, Any], accumulation: int, by_prompt: bool) -> None:
    """Deal out the rows of `whole` again, dead ones first. Each row stays in the optimizer step that it was in.

    So few `batches` have live rows, and the last of a step, which exchanges the gradients, is among them.
    """
    live, block = is_live(whole).tolist(), gcd(len(batches), accumulation)
    for first in range(0, len(batches), block):
        rows = [row for batch in batches[first : first + block] for row in batch["row"].tolist()]
        rows.sort(key=lambda row: (live[row], by_prompt and row))
        for index, chosen in enumerate(torch.tensor(rows).chunk(block), first):
            batches[index] = permute_sequence_dict(whole, chosen)


@dataclass
class Rows:
    """Left-padded prompts, and in the last `width` columns their right-padded completions."""

    ids: torch.Tensor
    mask: torch.Tensor
    width: int
    images: list[Any] | None
    support: torch.Tensor | None
    """The tokens that vLLM drew each token from."""

    @property
    def labels(self) -> torch.Tensor:
        labels = self.ids.masked_fill(self.mask == 0, IGNORE)
        labels[:, : -self.width] = IGNORE
        return labels

    def to_run(self, places: range, live: list[bool]) -> list[int]:
        """The live ones among `places`, and a dead one if else some weights would get no gradient at all.

        An optimizer moves a weight whose gradient is zero, and not one that has none. Ranks also wait for each other.
        """
        with_images = [place for place in places if self.images and self.images[place]]
        needed = with_images or places
        stand_in = None if any(live[place] for place in needed) else needed[0]
        return [place for place in places if live[place] or place == stand_in]

    def select(self, places: list[int], live: list[bool], multiple: int) -> Self:
        """Without the columns that they all leave empty, but a `multiple` wide. A dead row keeps just one token."""
        prompt_width, mask = self.ids.shape[1] - self.width, self.mask[places]
        for row, place in enumerate(places):
            if not live[place]:
                mask[row, prompt_width], mask[row, prompt_width + 1 :] = 1, 0
        longest = max(1, int(mask[:, prompt_width:].sum(1).max()))
        width = min(self.width, -(-longest // multiple) * multiple)
        return replace(
            self,
            ids=self.ids[places, : prompt_width + width],
            mask=mask[:, : prompt_width + width],
            width=width,
            images=self.images and [self.images[place] for place in places],
            support=None if self.support is None else self.support[places, :width],
        )
