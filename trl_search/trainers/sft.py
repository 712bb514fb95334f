"""TRL's SFT, with shared prefixes packed."""

from collections.abc import Iterable
from contextlib import nullcontext
from functools import wraps
from typing import Any

from datasets import Dataset
from trl import SFTTrainer

from trl_search.packing.packer import Packer
from trl_search.problems.overlap.wording import Wording
from trl_search.trainers.adapters import trainer_arguments
from trl_search.trainers.saving import SavingMixin, wordings
from trl_search.trainers.split_model import outputs_on


class PackedSFTTrainer(SavingMixin, SFTTrainer):
    """An [`~trl.SFTTrainer`] that packs its batches, can start from an adapter, and notes its problems."""

    _tag_names = ["trl", "sft", "trl-search"]
    _card_options: tuple[str, ...] = ("loss_type", "max_length")

    @wraps(SFTTrainer.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any):
        arguments = trainer_arguments(SFTTrainer, *args, **kwargs)
        self._given_rows = arguments.get("train_dataset")
        self._packer = Packer(self)
        super().__init__(**arguments)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._remember(self._wordings())
        return super().train(*args, **kwargs)

    def _wordings(self) -> Iterable[Wording]:
        """Those of the problems that it trains on. A run's rows are known to be such."""
        rows = self._given_rows
        return (
            wordings(rows) if isinstance(rows, Dataset) and {"prompt", "problem_id"} <= set(rows.column_names) else ()
        )

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        packs = getattr(self.args, "pack_shared_prefixes", True) and not (self.args.packing or self.padding_free)
        with outputs_on(self.args.device, model), self._packer.packing(inputs, model) if packs else nullcontext():
            return super().compute_loss(model, inputs, *args, **kwargs)
