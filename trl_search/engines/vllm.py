"""vLLM in this process."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trl_search.engines.base import Completion, Request
from trl_search.engines.model import ModelSource
from trl_search.engines.stepped import SteppedEngine
from trl_search.errors import InputError, RunError
from trl_search.problems.images import decode_image

TRUNCATED = {"stop": False, "length": True}
"""By vLLM's finish reason. With any other, such as `abort` or `error`, the request failed and is no rollout."""


def require_vllm() -> None:
    if find_spec("vllm") is None:
        raise InputError("`use_vllm` needs vLLM. Install it with `pip install 'trl[vllm]'`.")


def sampling_params(request: Request) -> dict[str, Any]:
    """A request in vLLM's words. It names the neutral values too, or the model's own defaults would apply."""
    sampling = request.sampling
    return {
        "max_tokens": request.max_tokens,
        "seed": request.seed,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "stop": list(sampling.stop_strings),
        "stop_token_ids": list(sampling.stop_ids),
        "logit_bias": dict.fromkeys(sampling.banned_ids, -100) or None,
    }


class VLLMEngine(SteppedEngine):
    """Feeds vLLM's scheduler one request at a time. Pass `llm` to use a `vllm.LLM` that someone else owns."""

    takes_tensors = False

    def __init__(self, source: ModelSource, llm: Any = None):
        super().__init__()
        require_vllm()
        if llm is None and source.loaded is not None:
            raise InputError("vLLM reads weights from disk. Save the model, and pass its folder instead.")
        self.source, self.llm = source, llm
        self.batch_size = source.engine.max_batch_size or 256
        self.context_length = llm.model_config.max_model_len if llm else source.engine.vllm_max_model_length
        self._owns_llm = llm is None
        self._lora = None

    def start(self) -> None:
        if not self._owns_llm:
            return
        from huggingface_hub import snapshot_download
        from trl.generation.vllm_generation import round_lora_rank
        from vllm import LLM
        from vllm.lora.request import LoRARequest
        from vllm.platforms import current_platform

        source, config = self.source, self.source.engine
        options: dict[str, Any] = {"dtype": config.dtype}
        if current_platform.is_cpu():
            options["dtype"] = source.dtype  # Its own `auto` is the checkpoint's, even if that has to be emulated.
            options["enable_chunked_prefill"] = False  # It crashes when it splits the prefill of a seeded request.
            options["block_size"] = 32  # Only whole blocks are cached, and its own 128 is more than many prompts.
        if adapter := source.adapter:
            rank = round_lora_rank(max([adapter.r, *adapter.rank_pattern.values()]))
            options |= {"enable_lora": True, "max_lora_rank": rank}
            local = Path(source.name).is_dir()
            folder = source.name if local else snapshot_download(source.name, revision=config.model_revision)
            self._lora = LoRARequest("adapter", 1, folder)
        _leave_launcher(config.vllm_tensor_parallel_size)
        self.llm = LLM(
            source.base_name,
            revision=source.revision(source.base_name),
            trust_remote_code=config.trust_remote_code,
            tensor_parallel_size=config.vllm_tensor_parallel_size,
            gpu_memory_utilization=config.vllm_gpu_memory_utilization,
            max_model_len=config.vllm_max_model_length,
            max_num_seqs=self.batch_size,
            enforce_eager=config.vllm_enforce_eager,
            generation_config="vllm",
            mm_processor_kwargs=config.processor_kwargs,
            **options,
        )

    def add(self, key: int, request: Request) -> None:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        params = SamplingParams(
            **sampling_params(request),
            output_kind=RequestOutputKind.FINAL_ONLY,
            detokenize=bool(request.sampling.stop_strings),
        )
        prompt: dict[str, Any] = {"prompt_token_ids": request.short_ids}
        if request.images:
            prompt["multi_modal_data"] = {"image": list(map(decode_image, request.images.files))}
        (prompt,) = self.llm.renderer.render_cmpl([prompt])
        self.llm.llm_engine.add_request(str(key), prompt, params, lora_request=self._lora)

    def step(self) -> dict[int, Completion]:
        finished = {}
        for output in self.llm.llm_engine.step():
            ids, reason = output.outputs[0].token_ids, output.outputs[0].finish_reason
            if (truncated := TRUNCATED.get(reason)) is None:
                raise RunError(f"vLLM ended a request with {reason!r}; see its log. Run again to resume.")
            finished[int(output.request_id)] = Completion(ids, truncated, len(output.prompt_token_ids), len(ids))
        return finished

    def close(self) -> None:
        if self._owns_llm and self.llm is not None:
            self.llm.llm_engine.engine_core.shutdown()
            self.llm = None
        elif self.futures:
            self.llm.llm_engine.abort_request(list(map(str, self.futures)))
        super().close()


def _leave_launcher(gpus: int) -> None:
    """Under a launcher, give this process's vLLM GPUs of its own, and keep it out of the launcher's process group."""
    os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    if (rank := os.environ.pop("LOCAL_RANK", None)) is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        devices = visible.split(",") if visible else list(map(str, range((int(rank) + 1) * gpus)))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices[int(rank) * gpus :][:gpus])
