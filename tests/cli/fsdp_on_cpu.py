"""`trl-search`, with accelerate's list of the devices that may use FSDP widened to CPUs. The sharding is real."""

import sys

import accelerate.state
from accelerate.utils import DistributedType

from trl_search.__main__ import run


class DistributedTypes:
    def __getattr__(self, name):
        choosing = sys._getframe(1).f_code.co_qualname == "AcceleratorState.__init__"
        return DistributedType.MULTI_CPU if choosing and name == "MULTI_GPU" else getattr(DistributedType, name)


if __name__ == "__main__":
    accelerate.state.DistributedType = DistributedTypes()
    run()
