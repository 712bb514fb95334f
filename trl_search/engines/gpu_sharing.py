"""How a model and its judges share a GPU. vLLM takes all of its memory when it starts, so it must be told before."""

from collections.abc import Sequence
from dataclasses import replace

from trl_search.engines.model import ModelSource
from trl_search.engines.vllm import MEMORY_SHARE, local_folder, require_vllm
from trl_search.errors import InputError

WEIGHT_FILES = "model*.safetensors"


def share_gpu(sources: Sequence[ModelSource]) -> None:
    """Set `vllm_gpu_memory_utilization` where it is unset: a model's weights, and an equal part of what is left."""
    sources = [source for source in sources if _is_on_the_first_gpu(source)]
    unset = [source for source in sources if not _given_share(source)]
    if len(sources) < 2 or not any(source.engine.runs_vllm for source in unset):
        return
    total = _gpu_bytes()
    needs = {source: _given_share(source) or _weight_bytes(source) / total for source in sources}
    if (spare := MEMORY_SHARE - sum(needs.values())) <= 0:
        raise InputError(
            f"The model and its judge need {sum(needs.values()):.0%} of the GPU's memory before they sample. Put the "
            "judge on a server or another `device`, or set `vllm_gpu_memory_utilization` yourself."
        )
    for source in unset:
        source.engine = replace(source.engine, vllm_gpu_memory_utilization=needs[source] + spare / len(unset))


def _is_on_the_first_gpu(source: ModelSource) -> bool:
    """It must not ask torch, which would start CUDA."""
    device = source.engine.device if source.loaded is None else str(source.loaded.device)
    return source.engine.runs_vllm or not source.served_name and device in (None, "cuda", "cuda:0")


def _given_share(source: ModelSource) -> float | None:
    return source.engine.vllm_gpu_memory_utilization if source.engine.runs_vllm else None


def _gpu_bytes() -> int:
    require_vllm()
    from vllm.platforms import current_platform

    return current_platform.get_device_total_memory()


def _weight_bytes(source: ModelSource) -> float:
    """On each of its GPUs."""
    if source.loaded is not None:
        return source.loaded.get_memory_footprint()
    files = local_folder(source, source.base_name, WEIGHT_FILES).glob(WEIGHT_FILES)
    return sum(file.stat().st_size for file in files) / source.engine.vllm_tensor_parallel_size
