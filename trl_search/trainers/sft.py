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
from trl_search.trainers.columns import column_names
from trl_search.trainers.lengths import DefaultLength
from trl_search.trainers.saving import SavingMixin, wordings
from trl_search.trainers.split_model import outputs_on


class PackedSFTTrainer(SavingMixin, SFTTrainer):
    """An [`~trl.SFTTrainer`] that packs its batches, can start from an adapter, and notes its problems."""

    _tag_names = ["trl", "sft", "trl-search"]
    _card_options: tuple[str, ...] = ("loss_type", "max_length")

    @wraps(SFTTrainer.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any):
        arguments = trainer_arguments(SFTTrainer, *args, **kwargs)
        rows, config = arguments.get("train_dataset"), arguments.get("args")
        self._solutions = rows if _come_from_a_run(rows) else None
        if config is not None and isinstance(config.max_length, DefaultLength):
            keeps_whole = self._solutions is not None and not config.packing
            config.max_length = None if keeps_whole else int(config.max_length)
        self._packer = Packer(self)
        super().__init__(**arguments)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._remember(self._wordings())
        return super().train(*args, **kwargs)

    def _wordings(self) -> Iterable[Wording]:
        """Those of the problems that it trains on."""
        return wordings(self._solutions) if isinstance(self._solutions, Dataset) else ()

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        packs = getattr(self.args, "pack_shared_prefixes", True) and not (self.args.packing or self.padding_free)
        with outputs_on(self.args.device, model), self._packer.packing(inputs, model) if packs else nullcontext():
            return super().compute_loss(model, inputs, *args, **kwargs)


def _come_from_a_run(rows: Any) -> bool:
    """Whether these are solutions that a search has found."""
    return {"prompt", "problem_id"} <= set(column_names(rows))
