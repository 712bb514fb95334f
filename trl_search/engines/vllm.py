"""vLLM in this process."""

import hashlib
import json
import logging
import os
from concurrent.futures import Future
from dataclasses import replace
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any

from trl_search.engines.base import Completion, Request, Sampling, is_truncated
from trl_search.engines.model import ModelSource
from trl_search.engines.sampling_params import sampling_params, unsupported_by
from trl_search.engines.stepped import SteppedEngine
from trl_search.errors import BadProblem, InputError, RunError
from trl_search.problems.images import decode_image

logger = logging.getLogger(__name__)

MEMORY_SHARE = 0.9
FIT = -1
"""As `max_model_len`: the model's context, or the longest for which memory is left."""

_ONLY_SPEED = {
    *("async_scheduling", "attention_backend", "block_size", "compilation_config", "cpu_offload_gb"),
    *("cudagraph_capture_sizes", "disable_custom_all_reduce", "disable_log_stats", "distributed_executor_backend"),
    *("download_dir", "enable_chunked_prefill", "enable_expert_parallel", "enable_prefix_caching", "hf_token"),
    *("kv_cache_memory_bytes", "kv_offloading_size", "limit_mm_per_prompt", "max_cudagraph_capture_size"),
    *("max_num_batched_tokens", "mm_processor_cache_gb", "optimization_level", "performance_mode"),
    *("pipeline_parallel_size", "spec_method", "spec_model", "spec_tokens", "speculative_config", "use_tqdm_on_load"),
}
"""Arguments of `vllm.LLM` that leave the distribution of the samples as it is."""


def require_vllm() -> None:
    if find_spec("vllm") is None:
        raise InputError("`use_vllm` needs vLLM. Install it with `pip install 'trl[vllm]'`.")


def sampling_fingerprint(vllm_kwargs: Any) -> dict[str, str]:
    """The arguments that may change the samples. Their values are hashed, as they may hold paths."""
    return {
        name: hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:8]
        for name, value in (vllm_kwargs or {}).items()
        if name not in _ONLY_SPEED
    }


def start_llm(options: dict[str, Any], vllm_kwargs: Any) -> Any:
    """A `vllm.LLM` with `options`, and the user's `vllm_kwargs` over them."""
    import vllm

    known = {*signature(vllm.LLM).parameters, *signature(vllm.EngineArgs).parameters} - {"model", "kwargs"}
    if unknown := sorted(set(vllm_kwargs or ()) - known):
        raise InputError(f"`vllm_kwargs` cannot hold `{unknown[0]}`: it takes the options of `vllm.LLM`.")
    return vllm.LLM(**options | (vllm_kwargs or {}))


class VLLMEngine(SteppedEngine):
    """Feeds vLLM's scheduler one request at a time. Pass `llm` to use a `vllm.LLM` that someone else owns."""

    takes_tensors = False

    def __init__(self, source: ModelSource, llm: Any = None):
        super().__init__()
        require_vllm()
        if llm is None and source.loaded is not None:
            raise InputError("vLLM reads weights from disk. Save the model, and pass its folder instead.")
        # vLLM forks, which CUDA does not survive. With this, asking torch whether there is a GPU does not start CUDA.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        self.source, self.llm = source, llm
        self.batch_size, self.context_length = source.engine.max_batch_size or 256, source.engine.vllm_max_model_length
        self._owns_llm = llm is None
        self._lora = None
        self._warn_of_context = False
        if llm:
            self._read_limits()

    def unsupported(self, sampling: Sampling) -> list[str]:
        return unsupported_by("vllm", sampling)

    def start(self) -> None:
        if not self._owns_llm:
            return
        _leave_launcher(self.source.engine.vllm_tensor_parallel_size)
        self.llm = start_llm(self._options(), self.source.engine.vllm_kwargs)
        self._read_limits()

    def submit(self, request: Request) -> Future[Completion]:
        """The first requests were made before vLLM knew what context fits."""
        assert self.context_length
        room = self.context_length - len(request.ids)
        if room <= request.max_tokens and self._warn_of_context:
            self._warn_of_context = False
            logger.warning(
                "vLLM has memory for a context of only %d tokens, so some rollouts may be cut off early. Raise "
                "`vllm_gpu_memory_utilization` or `vllm_tensor_parallel_size`.",
                self.context_length,
            )
        if room > 0:
            return super().submit(replace(request, max_tokens=min(request.max_tokens, room)))
        refused: Future[Completion] = Future()
        refused.set_exception(
            BadProblem(f"its prompt of {len(request.ids)} tokens fills vLLM's context of {self.context_length}")
        )
        return refused

    def add(self, key: int, request: Request) -> None:
        from vllm.exceptions import VLLMValidationError
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        prompt: dict[str, Any] = {"prompt_token_ids": request.short_ids}
        if request.images:
            prompt["multi_modal_data"] = {"image": list(map(decode_image, request.images.files))}
        (prompt,) = self.llm.renderer.render_cmpl([prompt])
        try:
            params = SamplingParams(
                **sampling_params(request),
                output_kind=RequestOutputKind.FINAL_ONLY,
                detokenize=bool(request.sampling.stop_strings),
            )
            self.llm.llm_engine.add_request(str(key), prompt, params, lora_request=self._lora)
        except (TypeError, VLLMValidationError) as error:
            raise InputError(f"vLLM refuses a request: {error}") from error

    def step(self) -> dict[int, Completion]:
        finished = {}
        for output in self.llm.llm_engine.step():
            ids, reason = output.outputs[0].token_ids, output.outputs[0].finish_reason
            try:
                truncated = is_truncated(reason)
            except LookupError as error:
                raise RunError(f"vLLM ended a request with {error}; see its log. Run again to resume.") from error
            finished[int(output.request_id)] = Completion(ids, truncated, len(output.prompt_token_ids), len(ids))
        return finished

    def unfinished_tokens(self) -> int:
        """Read from vLLM's own books. Asking it for an output at every token would slow the loop."""
        llm = self.llm
        requests = list(llm.llm_engine.output_processor.request_states.values()) if llm else []
        return sum(request.detokenizer.num_output_tokens() for request in requests)

    def close(self) -> None:
        if self._owns_llm and self.llm is not None:
            self.llm.llm_engine.engine_core.shutdown()
            self.llm = None
        elif self.futures:
            self.llm.llm_engine.abort_request(list(map(str, self.futures)))
        super().close()

    def _read_limits(self) -> None:
        self.batch_size = self.llm.llm_engine.vllm_config.scheduler_config.max_num_seqs
        model = self.llm.model_config
        self.context_length = model.max_model_len
        fitted = model.original_max_model_len == FIT
        self._warn_of_context = fitted and model.max_model_len < (self.source.context_length or 0)

    def _options(self) -> dict[str, Any]:
        from vllm.platforms import current_platform

        source, config = self.source, self.source.engine
        options: dict[str, Any] = {"dtype": config.dtype}
        if current_platform.is_cpu():
            options["dtype"] = source.dtype  # Its own `auto` is the checkpoint's, even if that has to be emulated.
            options["enable_chunked_prefill"] = False  # It crashes when it splits the prefill of a seeded request.
            options["block_size"] = 32  # Only whole blocks are cached, and its own 128 is more than many prompts.
        if adapter := source.adapter:
            # Only here, because TRL imports bitsandbytes, which starts CUDA.
            from trl.generation.vllm_generation import round_lora_rank
            from vllm.lora.request import LoRARequest

            rank = round_lora_rank(max([adapter.r, *adapter.rank_pattern.values()]))
            options |= {"enable_lora": True, "max_lora_rank": rank}
            self._lora = LoRARequest("adapter", 1, str(local_folder(source, source.name)))
        return options | {
            "model": source.base_name,
            "revision": source.revision(source.base_name),
            "trust_remote_code": config.trust_remote_code,
            "tensor_parallel_size": config.vllm_tensor_parallel_size,
            "gpu_memory_utilization": config.vllm_gpu_memory_utilization or MEMORY_SHARE,
            "max_model_len": config.vllm_max_model_length or FIT,
            "max_num_seqs": config.max_batch_size,
            "enforce_eager": config.vllm_enforce_eager,
            "generation_config": "vllm",
            "mm_processor_kwargs": config.processor_kwargs,
        }


def local_folder(source: ModelSource, name: str, patterns: str | None = None) -> Path:
    """Of the model or its adapter. The files that match `patterns` are downloaded if they have not been."""
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name)
    return Path(snapshot_download(name, revision=source.revision(name), allow_patterns=patterns))


def _leave_launcher(gpus: int) -> None:
    """Under a launcher, give this process's vLLM GPUs of its own, and keep it out of the launcher's process group."""
    os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    if (rank := os.environ.pop("LOCAL_RANK", None)) is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        devices = visible.split(",") if visible else list(map(str, range((int(rank) + 1) * gpus)))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices[int(rank) * gpus :][:gpus])
