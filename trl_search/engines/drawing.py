"""From logits to tokens. The options mean what they mean in vLLM, and apply in its order."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from trl_search.engines.generation import Generation
from trl_search.engines.transfer import upload
from trl_search.errors import InputError, RunError

EXTRA_OPTIONS = {
    "min_p": (0.0, "from 0 to 1", lambda value: 0 <= value <= 1),
    "repetition_penalty": (1.0, "above 0", lambda value: 0 < value < inf),
    "presence_penalty": (0.0, "from -2 to 2", lambda value: -2 <= value <= 2),
    "frequency_penalty": (0.0, "from -2 to 2", lambda value: -2 <= value <= 2),
}
"""What `Sampling.extra` may hold: the value that changes nothing, and the range."""

BLOCK = 128
"""A draw picks a block of this many tokens and then a token in it, since a running sum of the vocabulary is slow."""


def require_extra_in_range(extra: Mapping[str, Any]) -> None:
    for name, (_, wording, allows) in EXTRA_OPTIONS.items():
        if (value := extra.get(name)) is not None and not (isinstance(value, int | float) and allows(value)):
            raise InputError(f"`{name}` in `generation_kwargs` must be a number {wording}, not {value!r}.")


def draw_tokens(logits: torch.Tensor, rows: Sequence[Generation]) -> list[int]:
    """One token for each row, with the row's own settings and random numbers, whatever else is in the batch.

    The host waits for the device twice: to send the settings, and to fetch the tokens.
    """
    vocabulary = logits.shape[1]
    settings = _settings(rows, vocabulary)
    columns = dict(zip(settings, upload(list(settings.values()), logits.device, torch.float32), strict=True))
    # A few rows at a time: they stay in a CPU's cache, and take little of a GPU's memory.
    height = max(1, (1 << 20 if logits.is_cpu else 1 << 24) // vocabulary)
    drawn = [
        _draw(logits[top : top + height], {name: column[top : top + height] for name, column in columns.items()})
        for top in range(0, len(rows), height)
    ]
    tokens = torch.cat(drawn).tolist()
    if min(tokens) < 0:
        raise RunError("The model's logits are not numbers. Try `dtype` bfloat16 or float32.")
    return tokens


def _settings(rows: Sequence[Generation], vocabulary: int) -> dict[str, np.ndarray]:
    """Matrices with a line for each row. A setting that no row uses is left out."""
    samplings = [row.request.sampling for row in rows]
    settings = {}

    def add_numbers(name: str, values: list[Any], neutral: float | None = None) -> None:
        if any(value not in (neutral, None) for value in values):
            settings[name] = np.array([neutral if value is None else value for value in values])[:, None]

    def add_ids(name: str, lists: Sequence[Sequence[int]]) -> None:
        if width := max(map(len, lists)):
            settings[name] = np.full((len(rows), width), vocabulary, np.float32)  # Filled with an id that is no token.
            for line, ids in zip(settings[name], lists, strict=True):
                line[: len(ids)] = ids

    add_numbers("chance", [1 - row.rng.random() for row in rows])
    add_numbers("temperature", [sampling.temperature for sampling in samplings], 1)
    add_numbers("greedy", [sampling.temperature == 0 for sampling in samplings], False)
    add_numbers("top_k", [sampling.top_k if 0 < sampling.top_k < vocabulary else None for sampling in samplings], inf)
    add_numbers("top_p", [sampling.top_p if sampling.top_p < 1 else None for sampling in samplings], inf)
    for name, (neutral, _, _) in EXTRA_OPTIONS.items():
        add_numbers(name, [sampling.extra.get(name) for sampling in samplings], neutral)
    add_ids("banned", [sampling.banned_ids for sampling in samplings])
    if "repetition_penalty" in settings:
        add_ids("seen", [row.ids for row in rows])
    if settings.keys() & {"presence_penalty", "frequency_penalty"}:
        add_ids("sampled", [row.sampled for row in rows])
    return settings


def _draw(logits: torch.Tensor, settings: dict[str, torch.Tensor]) -> torch.Tensor:
    """-1 for a row whose logits are not numbers."""
    logits = pad(logits, (0, BLOCK - logits.shape[1] % BLOCK), value=-inf).float()
    _penalize(logits, settings)
    if "temperature" in settings:
        logits /= settings["temperature"].clamp(min=1e-5)
    probs = logits.softmax(-1)
    _cut(probs, settings)

    blocks = probs.unflatten(1, (-1, BLOCK))
    masses = blocks.sum(-1)
    block, chance = _pick(masses, settings["chance"])
    offset, _ = _pick(blocks.gather(1, block[..., None].expand(-1, 1, BLOCK))[:, 0], chance)
    tokens = block * BLOCK + offset
    if "greedy" in settings:
        tokens = torch.where(settings["greedy"] > 0, logits.argmax(-1, keepdim=True), tokens)
    return tokens[:, 0].masked_fill(masses[:, 0].isnan(), -1)


def _penalize(logits: torch.Tensor, settings: dict[str, torch.Tensor]) -> None:
    """The repetition penalty counts the request's tokens too. The other two count only what it has sampled."""
    if "banned" in settings:
        logits.scatter_(1, settings["banned"].long(), -inf)
    if "seen" in settings:
        seen, penalty = settings["seen"].long(), settings["repetition_penalty"]
        old = logits.gather(1, seen)
        logits.scatter_(1, seen, torch.where(old > 0, old / penalty, old * penalty))
    if "sampled" in settings:
        sampled = settings["sampled"].long()
        if "presence_penalty" in settings:
            logits.scatter_(1, sampled, logits.gather(1, sampled) - settings["presence_penalty"])
        if "frequency_penalty" in settings:
            logits.scatter_add_(1, sampled, -settings["frequency_penalty"].expand_as(sampled))


def _cut(probs: torch.Tensor, settings: dict[str, torch.Tensor]) -> None:
    """Zero the unlikely tokens. `top_p` is a share of what `min_p` and `top_k` have left."""
    if "min_p" in settings:
        probs *= probs >= probs.amax(-1, keepdim=True) * settings["min_p"]
    if not settings.keys() & {"top_k", "top_p"}:
        return
    # On a CPU, NumPy sorts many times faster than torch.
    rising = torch.from_numpy(np.sort(probs.numpy())) if probs.is_cpu else probs.sort().values
    size = rising.shape[1]
    if "top_k" in settings:
        least = rising.gather(1, (size - settings["top_k"]).clamp(min=0).long())
    if "top_p" in settings:
        mass = (rising * (rising >= least) if "top_k" in settings else rising).cumsum(-1)
        dropped = torch.searchsorted(mass, mass[:, -1:] * (1 - settings["top_p"]).clamp(min=0), right=True)
        least = rising.gather(1, dropped.clamp(max=size - 1))
    probs *= probs >= least


def _pick(masses: torch.Tensor, chance: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The entry in which `chance` of a line's mass is reached, and how far into it. Both are above 0 and at most 1."""
    running = masses.cumsum(-1) * (masses > 0)  # A GPU's sum can rise by rounding at an entry that has no mass.
    target = chance * running.amax(-1, keepdim=True)
    index = (running >= target).int().argmax(-1, keepdim=True)
    beyond = (running.gather(1, index) - target) / masses.gather(1, index)
    return index, (1 - beyond).clamp(1e-7, 1)
