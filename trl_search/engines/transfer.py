"""Getting a step's inputs onto the model's device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from trl_search.engines.base import Images


def upload(arrays: Sequence[Any], device: torch.device, dtype: torch.dtype = torch.long) -> list[torch.Tensor]:
    """Arrays or lists of any shapes, as tensors on `device`, in one copy. Only for CUDA is it safe not to wait."""
    arrays = [np.asarray(array) for array in arrays]
    return split(join(arrays).to(dtype).to(device, non_blocking=device.type == "cuda"), arrays)


def join(arrays: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.concatenate(arrays, axis=None))


def split(joined: torch.Tensor, like: Sequence[np.ndarray]) -> list[torch.Tensor]:
    """Views that undo `join`."""
    parts = joined.split([array.size for array in like])
    return [part.view(array.shape) for part, array in zip(parts, like, strict=True)]


def prompt_inputs(model: Any, ids: Sequence[int], images: Images | None) -> dict[str, torch.Tensor]:
    """The model's arguments for one row, whose `ids` may go on past the prompt that holds the `images`."""
    inputs = {
        name: tensor.to(model.device, model.dtype if tensor.is_floating_point() else None)
        for name, tensor in (images.inputs if images else {}).items()
    }
    for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:
        inputs[name] = pad(inputs[name], (0, len(ids) - inputs[name].shape[1]))
    input_ids = torch.tensor([list(ids)], device=model.device)
    return inputs | {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
