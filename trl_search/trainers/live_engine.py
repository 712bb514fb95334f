"""An engine on the weights that a trainer has right now."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from trl.models import unwrap_model_for_generation

from trl_search.engines.base import Engine
from trl_search.engines.config import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.engines.server import ServerEngine
from trl_search.engines.transformers import TransformersEngine
from trl_search.engines.vllm import VLLMEngine, require_vllm
from trl_search.errors import InputError

# `AdaSTaRConfig`'s options, without their `vllm_`, which `VLLMGeneration` takes under the same names.
_VLLM_OPTIONS = (
    *("mode", "model_impl", "enable_sleep_mode", "gpu_memory_utilization", "max_model_length"),
    *("server_base_url", "server_host", "server_port", "server_timeout", "group_port"),
)


class LiveEngine:
    """`private_folder` is for the adapters that a vLLM server reads."""

    def __init__(self, trainer: Any, private_folder: Path):
        self._trainer, args = trainer, trainer.args
        self.source = ModelSource(
            trainer.model, EngineConfig(max_batch_size=args.max_batch_size), trainer.processing_class
        )
        for module in trainer.model.modules():
            # On a CPU, sampling would make bitsandbytes repack its weights for good, into a form with no gradients.
            if hasattr(module, "support_avx512bf16_for_cpu"):
                module.support_avx512bf16_for_cpu = False
        self._vllm = None
        if args.use_vllm:
            require_vllm()
            from trl.generation import VLLMGeneration

            self._vllm = VLLMGeneration(
                trainer.model,
                trainer.accelerator,
                trainer.processing_class,
                max_num_seqs=args.max_batch_size or 256,
                trust_remote_code=args.trust_remote_code,
                lora_sync_output_dir=str(private_folder),
                **{name: getattr(args, f"vllm_{name}") for name in _VLLM_OPTIONS},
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
            checkpointing = {"gradient_checkpointing_kwargs": args.gradient_checkpointing_kwargs}
            with (
                unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator, **checkpointing),
                trainer.accelerator.autocast(),
            ):
                yield TransformersEngine(self.source)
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
