from dataclasses import dataclass

from trl import SFTConfig

from trl_search.options import option
from trl_search.precision import suit_the_device


@dataclass
class PackedSFTConfig(SFTConfig):
    """Every option of [`~trl.SFTConfig`], and one more."""

    pack_shared_prefixes: bool = option(
        True, "Run no padding, and the tokens that a batch's sequences share only once. The gradient is the same."
    )

    def __post_init__(self) -> None:
        suit_the_device(self)
        super().__post_init__()
