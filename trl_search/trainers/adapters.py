"""Start a trainer from a saved PEFT adapter, and merge one into its model."""

import copy
import inspect
import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig, TrainingArguments
from transformers.utils import find_adapter_config_file
from trl.trainer.utils import create_model_from_path

from trl_search.engines.config import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.errors import InputError
from trl_search.hub_kernels import avoid_unreachable_kernels
from trl_search.problems.overlap.trained_on import read_trained_on, write_trained_on

logger = logging.getLogger(__name__)


def trainer_arguments(trainer_type: type, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments of one of TRL's trainers, by name. TRL cannot load an adapter's name, so that is done here.

    The adapter then trains on, so a chain of stages needs no merged copy of the model, and works with QLoRA.
    """
    avoid_unreachable_kernels()
    arguments = dict(inspect.signature(trainer_type).bind(*args, **kwargs).arguments)
    name, config = arguments["model"], arguments.get("args")
    loading = dict(getattr(config, "model_init_kwargs", None) or {})
    hub = {option: loading[option] for option in ("revision", "token", "cache_dir") if option in loading}
    if not isinstance(name, str) or not (found := find_adapter_config_file(name, **hub)):
        if (new := arguments.get("peft_config")) and hub.get("revision"):  # Or it would be loaded on another base.
            arguments["peft_config"] = replace(new, revision=hub["revision"])
        return arguments

    if arguments.pop("peft_config", None):
        logger.warning("%s is an adapter, so it trains on. The options for a new adapter are not used.", name)
    loading.setdefault("trust_remote_code", getattr(config, "trust_remote_code", False))
    engine = EngineConfig(model_revision=hub.get("revision"), trust_remote_code=loading["trust_remote_code"])
    source = ModelSource(name, engine, arguments.get("processing_class"))
    if quantization := arguments.pop("quantization_config", None):
        loading["quantization_config"] = quantization
    arguments |= {"model": _load_trainable(source, config, loading, hub), "processing_class": source.processor}
    if (Path(found).parent / "generation_config.json").exists():
        arguments["model"].get_base_model().generation_config = GenerationConfig.from_pretrained(Path(found).parent)
    if config is not None:
        arguments["args"] = copy.copy(config)
        arguments["args"].model_init_kwargs = None
    return arguments


def _load_trainable(source: ModelSource, args: Any, loading: dict[str, Any], hub: dict[str, Any]) -> Any:
    from peft import PeftModel

    if isinstance(args, TrainingArguments) and (args.world_size > 1 or args.deepspeed_plugin):
        loading["device_map"] = None
    base = create_model_from_path(source.base_name, **loading | {"revision": source.adapter.revision})
    # ZeRO-3 gathers a layer's weights into one buffer, so they must have one type.
    widen = getattr(getattr(args, "deepspeed_plugin", None), "zero_stage", 0) != 3
    model = PeftModel.from_pretrained(base, source.name, is_trainable=True, autocast_adapter_dtype=widen, **hub)
    model.adapter_name_or_path = source.name  # `name_or_path` stays the base's, which is what vLLM loads.
    return model


def save_merged(source: ModelSource, folder: Path) -> None:
    """Save the model with its adapter merged, if it has one. It needs as much main memory as the weights take."""
    if Path(source.name).resolve() == folder.resolve():
        raise InputError(f"{folder} holds the model that is to be merged. Give another `output_dir`.")
    loading = {"dtype": "auto", "device_map": None, "trust_remote_code": source.engine.trust_remote_code}
    avoid_unreachable_kernels()
    model = create_model_from_path(source.base_name, revision=source.revision(source.base_name), **loading)
    if source.adapter:
        from peft import PeftModel

        if source.adapter.is_prompt_learning:
            raise InputError(f"{source.name} adds tokens to the prompt, so it cannot be merged into the weights.")
        model = _merge(PeftModel.from_pretrained(model, source.name, revision=source.engine.model_revision))
    model.save_pretrained(folder)
    source.processor.save_pretrained(folder)
    if (stops := Path(source.name, "generation_config.json")).exists():
        shutil.copy(stops, folder)
    if trained_on := list(read_trained_on(source.name)):
        write_trained_on(folder, trained_on)


@torch.no_grad()
def _merge(model: Any) -> Any:
    """One layer at a time, in float32."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    generator = torch.Generator().manual_seed(0)
    for layer in model.modules():
        if isinstance(layer, BaseTunerLayer):
            narrow = [weight for weight in layer.get_base_layer().parameters() if weight.dtype == torch.bfloat16]
            for weight in narrow:
                weight.data = weight.float()
            layer.merge()
            for weight in narrow:
                weight.data = _round_at_random(weight.data, generator)
    return model.unload()


def _round_at_random(weight: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """To bfloat16, rightly on average. Most of a small update is under half a step, and would be rounded away."""
    noise = torch.randint(1 << 16, weight.shape, dtype=torch.int32, generator=generator)
    return ((weight.view(torch.int32) + noise) & -(1 << 16)).view(torch.float32).bfloat16()
