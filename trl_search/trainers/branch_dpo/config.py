import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trl import DPOConfig

from trl_search.errors import InputError
from trl_search.options import option
from trl_search.precision import suit_the_device
from trl_search.trainers.lengths import DefaultLength


@dataclass
class BranchDPOConfig(DPOConfig):
    """Every option of [`~trl.DPOConfig`], and two more.

    Two defaults differ: `max_length` for tree pairs, and `bf16` on some CPUs.
    """

    max_length: int | None = option(
        DefaultLength(DPOConfig.max_length),
        "Tokens in a sequence. By default tree pairs are trained whole. If it is set, longer tree pairs are dropped, "
        "and other pairs are cut as in TRL.",
    )
    pack_shared_prefixes: bool = option(
        True, "Run the tokens that a batch's sequences share through the model once. The result is the same."
    )
    group_by_problem: bool = option(False, "Put the pairs of one problem into the same batch, where they share most.")

    def __post_init__(self) -> None:
        suit_the_device(self)
        super().__post_init__()
        if self.group_by_problem and self.train_sampling_strategy != "random":
            raise InputError("`group_by_problem` and `train_sampling_strategy` both set the order of rows. Give one.")

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"max_length": self.max_length and int(self.max_length)}


def without_default_length(args: Any, model: Any) -> Any:
    """The default `max_length` would cut off the final answers of long pairs. In TRL's own config it is any 1,024."""
    if args is None:
        name = model if isinstance(model, str) else model.config.name_or_path
        args = BranchDPOConfig(f"{Path(name).name}-DPO")
    is_ours = isinstance(args, BranchDPOConfig)
    if isinstance(args.max_length, DefaultLength) or not is_ours and args.max_length == DPOConfig.max_length:
        args = copy.copy(args)
        args.max_length = None
    return args
