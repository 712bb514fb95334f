"""An engine on the weights that a trainer has right now."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from trl.models import unwrap_model_for_generation

from trl_search.engines.base import Engine
from trl_search.engines.config import EngineConfig, EngineOptions
from trl_search.engines.model import ModelSource
from trl_search.engines.server import ServerEngine
from trl_search.engines.transformers import TransformersEngine
from trl_search.engines.vllm import FIT, VLLMEngine, require_vllm, start_llm
from trl_search.errors import InputError
from trl_search.options import option
from trl_search.precision import best_dtype


@dataclass(kw_only=True)
class LiveEngineOptions(EngineOptions):
    """They have the names and the defaults that they have in `GRPOConfig`."""

    use_vllm: bool = option(False, "Sample with vLLM, and send it the weights before it samples.")
    vllm_tensor_parallel_size: int = option(1, "Colocated: must be 1. Use a server to spread a model over GPUs.")
    vllm_gpu_memory_utilization: float = option(0.3, "Colocated: share of GPU memory that vLLM takes.")
    vllm_model_impl: str = option("vllm", "Whose implementation of the model vLLM runs: `vllm` or `transformers`.")
    vllm_enable_sleep_mode: bool = option(False, "Colocated: free vLLM's memory during training steps.")
    vllm_server_base_url: str | None = option(None, "Server: its address. Implies server mode.")
    vllm_server_host: str = option("127.0.0.1", "Server: its host, unless `vllm_server_base_url` is set.")
    vllm_server_port: int = option(8000, "Server: its port, unless `vllm_server_base_url` is set.")
    vllm_server_timeout: float = option(240.0, "Server: seconds to wait for it to come up.")
    vllm_group_port: int = option(51216, "Server: port of the group that weights are sent through.")

    def __post_init__(self) -> None:
        EngineOptions.__post_init__(self)
        if self.vllm_server_base_url:
            self.use_vllm, self.vllm_mode = True, "server"
        if self.vllm_tensor_parallel_size != 1:
            raise InputError(
                "`vllm_tensor_parallel_size` does not apply to a trainer: give it to a vLLM server instead."
            )
        if not self.use_vllm or self.vllm_mode == "server":
            self._require_no_vllm_kwargs()
        if "quantization" in (self.vllm_kwargs or ()):
            raise InputError("`quantization` does not apply to a trainer's vLLM: it is sent unquantized weights.")


@contextmanager
def colocating(args: Any) -> Iterator[None]:
    """A vLLM that TRL starts in here fits its context to its memory, and gets `args.vllm_kwargs`.

    TRL has no argument for either: it passes on a fixed list of options, and does arithmetic on the context's length.
    """
    require_vllm()
    from trl.generation import vllm_generation

    def start(**options: Any) -> Any:
        if args.device.type == "cpu":  # vLLM would take the checkpoint's precision, even if that has to be emulated.
            options["dtype"] = best_dtype(args.device)
        return start_llm(options | {"max_model_len": options["max_model_len"] or FIT}, args.vllm_kwargs)

    llm_class, vllm_generation.LLM = vllm_generation.LLM, start
    try:
        yield
    finally:
        vllm_generation.LLM = llm_class


def current_source(trainer: Any, max_batch_size: int | None) -> ModelSource:
    for module in trainer.model.modules():
        # On a CPU, sampling would make bitsandbytes repack its weights for good, into a form with no gradients.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return ModelSource(trainer.model, EngineConfig(max_batch_size=max_batch_size), trainer.processing_class)


@contextmanager
def sampling_from(trainer: Any, source: ModelSource) -> Iterator[Engine]:
    """The default engine on the trainer's model. Under ZeRO-3 every process must enter, to gather the weights."""
    checkpointing = {"gradient_checkpointing_kwargs": trainer.args.gradient_checkpointing_kwargs}
    with (
        unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator, **checkpointing),
        trainer.accelerator.autocast(),
    ):
        yield TransformersEngine(source)


class LiveEngine:
    """`private_folder` is for the adapters that a vLLM server reads."""

    def __init__(self, trainer: Any, private_folder: Path):
        self._trainer, args = trainer, trainer.args
        self.source = current_source(trainer, args.max_batch_size)
        self._vllm = None
        if args.use_vllm:
            require_vllm()
            from trl.generation import VLLMGeneration

            names = {each.name for each in fields(LiveEngineOptions) if each.name.startswith("vllm_")}
            with colocating(args):
                self._vllm = VLLMGeneration(
                    trainer.model,
                    trainer.accelerator,
                    trainer.processing_class,
                    # With a small share of the memory, room to sample more rows would come out of the cache.
                    max_num_seqs=args.max_batch_size or 256,
                    trust_remote_code=args.trust_remote_code,
                    lora_sync_output_dir=str(private_folder),
                    **{name.removeprefix("vllm_"): getattr(args, name) for name in names - {"vllm_kwargs"}},
                )
        elif trainer.is_fsdp_enabled:
            raise InputError(
                "Under FSDP no process holds the whole model to sample from. Set `use_vllm`, or use ZeRO-3."
            )

    @contextmanager
    def current(self) -> Iterator[Engine]:
        """Every process must enter, but each may then sample as much or as little as it likes."""
        trainer, args = self._trainer, self._trainer.args
        if self._vllm is None:
            with sampling_from(trainer, self.source) as engine:
                yield engine
            return

        self._vllm.sync_weights()
        trainer.accelerator.wait_for_everyone()
        if args.vllm_mode == "server":
            url = args.vllm_server_base_url or f"http://{args.vllm_server_host}:{args.vllm_server_port}"
            self.source.engine = replace(
                self.source.engine, vllm_server_base_url=url, served_model_name=self._vllm.lora_name
            )
            yield ServerEngine(self.source)
            return
        if args.vllm_enable_sleep_mode:
            self._vllm.llm.wake_up(tags=["kv_cache"])
        yield VLLMEngine(self.source, self._vllm.llm)
        self._vllm.sleep()
