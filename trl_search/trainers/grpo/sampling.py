"""Sample a `GRPOTrainer`'s completions with the default engine, from the distribution that `generate` would use."""

from collections.abc import Sequence
from typing import Any

import torch

from trl_search.engines.base import Images, Request, Sampling
from trl_search.trainers.live_engine import current_source, sampling_from

_HONOURED = {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "suppress_tokens", "eos_token_id"}
_HONOURED |= {"do_sample", "max_new_tokens"}
_WITHOUT_EFFECT = {"pad_token_id", "bos_token_id", "max_length", "use_cache", "cache_implementation"}
_WITHOUT_EFFECT |= {"output_attentions", "output_hidden_states", "transformers_version", "_from_model_config"}


def generation_settings(trainer: Any) -> dict[str, Any]:
    """`generate` takes what the trainer leaves unset from the model."""
    both = (*trainer.model.generation_config.to_diff_dict().items(), *trainer.generation_kwargs.items())
    return {name: value for name, value in both if value is not None}


def sampling_obstacle(trainer: Any) -> str | None:
    """Why TRL has to sample by itself, if it has."""
    settings, plugin = generation_settings(trainer), trainer.args.deepspeed_plugin
    if trainer.is_fsdp_enabled or trainer._tp_size > 1:
        return "no process holds the whole model"
    if plugin and plugin.zero_stage == 3 and not trainer.args.ds3_gather_for_generation:
        return "`ds3_gather_for_generation` is off"
    if unknown := settings.keys() - _HONOURED - _WITHOUT_EFFECT:
        return f"`{min(unknown)}` is set"
    if settings.get("min_p") and settings.get("top_p", 1) < 1:
        return "`min_p` and `top_p` are both set, and the two samplers apply them in opposite orders"
    return None if "max_new_tokens" in settings else "`max_completion_length` is not set"


def sample(trainer: Any, prompts: Sequence[list[int]], images: Any, written: Sequence[int]) -> list[list[int]]:
    """Each prompt's completion, with the token that ended it. Of its length limit, `written` tokens are used up."""
    settings = generation_settings(trainer)
    stops = settings["eos_token_id"]
    sampling = Sampling(
        settings["temperature"] if settings["do_sample"] else 0.0,
        settings.get("top_p", 1.0),
        settings.get("top_k", 0),
        stop_ids=(stops,) if isinstance(stops, int) else tuple(stops),
        banned_ids=tuple(settings.get("suppress_tokens", ())),
        extra={name: settings.get(name) for name in ("min_p", "repetition_penalty")},
    )
    seeds = torch.randint(1 << 31, (len(prompts),)).tolist()  # Checkpoints hold this generator, and ranks' differ.
    requests = [
        Request(ids, settings["max_new_tokens"] - used, seed, sampling, images=shown)
        for ids, used, seed, shown in zip(prompts, written, seeds, _images(trainer, prompts, images), strict=True)
    ]
    with sampling_from(trainer, current_source(trainer, min(len(prompts), 256))) as engine:
        return [list(completion.ids) for completion in engine.complete(requests)]


def _images(trainer: Any, prompts: Sequence[list[int]], images: Any) -> list[Images | None]:
    """The rows of a group, which are side by side, share one."""
    made: list[Images | None] = []
    for row, (ids, pictures) in enumerate(zip(prompts, images or [None] * len(prompts), strict=True)):
        if not pictures:
            made.append(None)
        elif row and (ids, pictures) == (prompts[row - 1], images[row - 1]):
            made.append(made[-1])
        else:
            inputs = trainer._get_image_inputs([pictures], torch.tensor([ids], device=trainer.accelerator.device))
            made.append(Images([str(row).encode()], prompt_length=len(ids), inputs=inputs))
    return made
