from dataclasses import dataclass
from typing import Any

from trl_search.errors import InputError
from trl_search.options import as_dict, option, require_choice, require_range, require_values


@dataclass(kw_only=True)
class EngineOptions:
    """What a search and a trainer both say about their engine."""

    max_batch_size: int | None = option(
        None, "Rollouts sampled at once. By default 64 with transformers on a CPU, 16 on a hosted API, else 256."
    )
    use_vllm: bool = option(False, "Sample with vLLM.")
    vllm_mode: str = option(
        "colocate", "Run vLLM in this process, or talk to a server.", choices=["colocate", "server"]
    )
    vllm_server_base_url: str | None = option(
        None, "Address of `vllm serve` or another OpenAI-compatible server that takes token ids. Implies server mode."
    )
    vllm_tensor_parallel_size: int = option(1, "GPUs that vLLM spreads the model over.")
    vllm_gpu_memory_utilization: float = option(0.9, "Share of GPU memory that vLLM takes.")
    vllm_max_model_length: int | None = option(None, "Context that vLLM makes room for. By default the model's.")

    def __post_init__(self) -> None:
        require_choice(self, "vllm_mode")
        require_range(self, "max_batch_size", "vllm_tensor_parallel_size", "vllm_max_model_length", low=1)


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

    chat_api_base_url: str | None = option(
        None, "Address of a hosted chat-only API, such as https://host/v1. It needs no tokenizer and grows no trees."
    )
    served_model_name: str | None = option(None, "The server's name for the model, if it is not the model's id.")
    request_timeout: float = option(1800.0, "Seconds to wait for a server's answer before asking again.")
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


def as_engine_config(engine: Any) -> EngineConfig:
    """From an `EngineConfig`, a dictionary of its options, or `None`."""
    try:
        return engine if isinstance(engine, EngineConfig) else EngineConfig(**engine or {})
    except TypeError as error:
        raise InputError(f"An engine is an `EngineConfig` or a dictionary of its options: {error}.") from error
