from dataclasses import dataclass

from trl import DPOConfig

from trl_search.errors import InputError
from trl_search.options import option
from trl_search.precision import avoid_emulated_bf16


@dataclass
class BranchDPOConfig(DPOConfig):
    """Every option of [`~trl.DPOConfig`], and two more. Only the default of `bf16` differs, on some CPUs."""

    pack_shared_prefixes: bool = option(
        True, "Run the tokens that a batch's sequences share through the model once. The result is the same."
    )
    group_by_problem: bool = option(False, "Put the pairs of one problem into the same batch, where they share most.")

    def __post_init__(self) -> None:
        avoid_emulated_bf16(self)
        super().__post_init__()
        if self.group_by_problem and self.train_sampling_strategy != "random":
            raise InputError("`group_by_problem` and `train_sampling_strategy` both set the order of rows. Give one.")
