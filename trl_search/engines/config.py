from dataclasses import dataclass
from typing import Any

from trl_search.errors import InputError
from trl_search.options import as_dict, option, require_choice, require_range, require_values

_OWN_OPTIONS = {
    "dtype": "dtype",
    "enable_sleep_mode": "vllm_enable_sleep_mode",
    "enforce_eager": "vllm_enforce_eager",
    "gpu_memory_utilization": "vllm_gpu_memory_utilization",
    "max_model_len": "vllm_max_model_length",
    "max_num_seqs": "max_batch_size",
    "mm_processor_kwargs": "processor_kwargs",
    "revision": "model_revision",
    "tensor_parallel_size": "vllm_tensor_parallel_size",
    "trust_remote_code": "trust_remote_code",
}
"""Arguments of `vllm.LLM` that have an option here."""


@dataclass(kw_only=True)
class EngineOptions:
    """What a search and a trainer both say about their engine."""

    max_batch_size: int | None = option(
        None,
        "Rollouts sampled at once. By default 256 with transformers (on a CPU, 64 for some models), vLLM's own choice "
        "in process (256 beside a trainer), 1,024 for each replica of a server, and 16 on a hosted API.",
    )
    use_vllm: bool = option(False, "Sample with vLLM.")
    vllm_mode: str = option(
        "colocate", "Run vLLM in this process, or talk to a server.", choices=["colocate", "server"]
    )
    vllm_tensor_parallel_size: int = option(1, "GPUs that vLLM spreads the model over.")
    vllm_gpu_memory_utilization: float | None = option(
        None, "Share of GPU memory that vLLM takes. By default 0.9, less what a judge on the same GPU needs."
    )
    vllm_max_model_length: int | None = option(
        None, "Context that vLLM makes room for. By default the model's, or as much of it as fits in memory."
    )
    vllm_kwargs: dict | str | None = option(None, 'More arguments of `vllm.LLM`, as JSON: {"quantization": "fp8"}.')

    def __post_init__(self) -> None:
        require_choice(self, "vllm_mode")
        require_range(self, "max_batch_size", "vllm_tensor_parallel_size", "vllm_max_model_length", low=1)
        require_range(self, "vllm_gpu_memory_utilization", low=0, high=1)
        self.vllm_kwargs = as_dict(self, "vllm_kwargs")
        for name in self.vllm_kwargs or ():
            if hasattr(self, ours := _OWN_OPTIONS.get(name, "")):
                raise InputError(f"Set `{ours}` in place of `{name}` in `vllm_kwargs`.")

    def _require_no_vllm_kwargs(self) -> None:
        if self.vllm_kwargs:
            raise InputError("`vllm_kwargs` is for vLLM in this process (`use_vllm`). A server has flags of its own.")


@dataclass(kw_only=True)
class EngineConfig(EngineOptions):
    """Where and how a model runs. The default is transformers on the best device at hand."""

    dtype: str = option(
        "auto",
        "Precision of the weights. `auto` is bfloat16 where the device computes in it, and float32 elsewhere. "
        "On a GPU, vLLM makes its own choice.",
        choices=["auto", "bfloat16", "float16", "float32"],
    )
    device: str | None = option(None, "Device of the transformers engine. By default CUDA, then MPS, then the CPU.")
    model_revision: str | None = option(None, "Branch, tag or commit of a model on the Hub.")
    trust_remote_code: bool = option(False, "Run the Python code that comes with the model.")
    processor_kwargs: dict | str | None = option(
        None, 'Options of a vision-language processor, as JSON: {"max_pixels": 802816}. Train with the same.'
    )
    vllm_enforce_eager: bool = option(False, "Skip vLLM's compilation: a quicker start, and slower tokens.")

    # In this order of types, the command line takes several addresses.
    vllm_server_base_url: list[str] | None | str = option(
        None, "Addresses of one or more servers that take token ids: vLLM, SGLang or llama.cpp. Implies server mode."
    )
    chat_api_base_url: str | None = option(
        None, "Address of a hosted chat-only API, such as https://host/v1. It needs no tokenizer and grows no trees."
    )
    served_model_name: str | None = option(None, "The server's name for the model, if it is not the model's id.")
    request_timeout: float = option(
        1800.0, "Seconds to wait for a server's answer before asking again. Time in its queue does not count."
    )
    max_retries: int = option(8, "Times to repeat a failed request, with waits that double from half a second.")

    def __post_init__(self) -> None:
        require_values(EngineConfig, vars(self))
        super().__post_init__()
        self.processor_kwargs = as_dict(self, "processor_kwargs")
        require_choice(self, "dtype")
        require_range(self, "request_timeout", "max_retries", low=0)
        if self.vllm_mode == "server" and self.vllm_server_base_url is None:
            self.vllm_server_base_url = "http://127.0.0.1:8000"
        if self.chat_api_base_url and (self.use_vllm or self.vllm_server_base_url):
            raise InputError("`chat_api_base_url` and the vLLM options name two engines. Choose one.")
        for name in ("processor_kwargs", "model_revision"):
            if self.chat_api_base_url and getattr(self, name):
                raise InputError(f"`{name}` has no effect on a chat-only API. Leave it out.")
        if not self.runs_vllm:
            self._require_no_vllm_kwargs()

    @property
    def server_addresses(self) -> list[str]:
        given = self.vllm_server_base_url or []
        return [given] if isinstance(given, str) else list(given)

    @property
    def runs_vllm(self) -> bool:
        """Whether vLLM runs in this process."""
        return self.use_vllm and not self.vllm_server_base_url


def as_engine_config(engine: Any) -> EngineConfig:
    """From an `EngineConfig`, a dictionary of its options, or `None`."""
    try:
        return engine if isinstance(engine, EngineConfig) else EngineConfig(**engine or {})
    except TypeError as error:
        raise InputError(f"An engine is an `EngineConfig` or a dictionary of its options: {error}.") from error
