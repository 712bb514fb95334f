"""The default engine: a transformers model on a CPU, CUDA or MPS."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import torch
from transformers import GenerationConfig

from trl_search.engines.architecture import layers_outside_attention, trial_tolerance, without_adapter
from trl_search.engines.base import Completion, Request, Sampling
from trl_search.engines.cudnn import without_cudnn_attention
from trl_search.engines.drawing import EXTRA_OPTIONS, require_extra_in_range
from trl_search.engines.fixed import FixedBatch
from trl_search.engines.generation import Generation
from trl_search.engines.layers import faster_layers
from trl_search.engines.memory import cache_memory
from trl_search.engines.model import ModelSource
from trl_search.engines.padded import PaddedBatch, try_padding
from trl_search.engines.paged.attention import ATTENTION
from trl_search.engines.paged.batch import ContinuousBatch, try_paging
from trl_search.engines.paged.cache import PagedCache
from trl_search.engines.stepped import SteppedEngine
from trl_search.errors import RunError

logger = logging.getLogger(__name__)

TRIAL_TOKENS = 8

MakeBatch = Callable[[int], ContinuousBatch | PaddedBatch | FixedBatch]


class TransformersEngine(SteppedEngine):
    """Borrows the model between `start` and `close`, and gives it back as it was."""

    def __init__(self, source: ModelSource):
        super().__init__()
        self.source = source
        self.batch_size = source.engine.max_batch_size or 256
        if source.sees_images:
            self._spare_the_host()
        self._undo = ExitStack()

    def unsupported(self, sampling: Sampling) -> list[str]:
        require_extra_in_range(sampling.extra)
        return [name for name in sampling.extra if name not in EXTRA_OPTIONS]

    def start(self) -> None:
        if self.source.device.type == "cuda" and find_spec("vllm"):
            _recommend_vllm()
        model = self.source.load()
        base = without_adapter(model)
        self._undo.callback(model.train, model.training)
        model.eval()
        self._swap(base, "generation_config", GenerationConfig())
        with self._sampling_mode():
            self._undo.enter_context(faster_layers(base, self.batch_size))
            self._make_batch = self._choose_batching(model, base)
        self._batch = self._make_batch(self.batch_size)

    def add(self, key: int, request: Request) -> None:
        self._batch.waiting.append(Generation(key, request, self.source.tokenizer))

    def step(self) -> dict[int, Completion]:
        try:
            with self._sampling_mode():
                return {row.key: row.completion for row in self._batch.step() if row.completion}
        except torch.OutOfMemoryError as error:
            if self._batch.max_rows == 1:
                raise RunError("Out of memory with one rollout. Lower `max_completion_length`.") from error
        rows, self._batch = self._batch.unfinished(), self._make_batch(self._batch.max_rows // 2)
        self._batch.waiting.extend(row for row in rows if not row.completion)
        logger.warning("Out of memory: going on with %d rollouts at a time.", self._batch.max_rows)
        return {row.key: row.completion for row in rows if row.completion}

    def unfinished_tokens(self) -> int:
        batch = self.__dict__.get("_batch")
        return sum(len(row.ids) - len(row.request.ids) for row in batch.unfinished()) if batch else 0

    def close(self) -> None:
        super().close()
        self._undo.close()
        self.__dict__.pop("_batch", None)
        self.__dict__.pop("_make_batch", None)

    @contextmanager
    def _sampling_mode(self) -> Iterator[None]:
        """Inference mode is faster, but a borrowed model could not train with a tensor that it kept from there."""
        with torch.no_grad() if self.source.loaded is not None else torch.inference_mode(), without_cudnn_attention():
            yield

    def _choose_batching(self, model: Any, base: Any) -> MakeBatch:
        """The fastest kind of batch that, in a trial, reproduces this model's logits."""
        ids = _trial_ids(self.source.tokenizer)
        # Through the adapter's wrapper if there is one, so that prompt tuning shows as a difference.
        inputs = torch.tensor([ids], device=base.device)
        output = model.forward(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False)
        expected = output.logits[0, -1].float().cpu()

        def require_expected(logits: torch.Tensor, or_else: str) -> None:
            error = (logits.float().cpu() - expected).norm() / (expected - expected.mean()).norm()
            if not error < trial_tolerance(base, rounded=0.2):
                raise NotImplementedError(or_else)

        config, trial = base.config.get_text_config(), PagedCache()
        attention = config._attn_implementation
        self._swap(config, "_attn_implementation", ATTENTION)
        try:
            if obstacle := layers_outside_attention(base):
                raise NotImplementedError(obstacle)
            require_expected(try_paging(base, trial, ids), or_else="it mixes tokens outside attention")
        except Exception as reason:  # An unknown architecture can fail in any way.
            logger.warning("Sampling %s in padded batches, which is slower: %s.", type(base).__name__, reason)
        else:
            pages = min(cache_memory(device) / size for device, size in trial.page_bytes().items())
            return lambda rows: ContinuousBatch(base, rows, int(pages * rows / self.batch_size), trial, attention)

        config._attn_implementation = attention
        self._spare_the_host()
        try:
            require_expected(try_padding(base, ids), or_else="its cache is not all that it remembers")
        except Exception as reason:
            logger.warning("Each batch also waits for its longest rollout: %s.", reason)
            return partial(FixedBatch, model)
        return partial(PaddedBatch, base)

    def _spare_the_host(self) -> None:
        """Only the batch size bounds image tensors and padded caches, and a CPU that runs out cannot try again."""
        if self.source.device.type == "cpu":
            self.batch_size = self.source.engine.max_batch_size or 64

    def _swap(self, owner: Any, name: str, value: Any) -> None:
        self._undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


def _trial_ids(tokenizer: Any) -> list[int]:
    """A sentence, filled up with other tokens if the vocabulary is too special to spell it."""
    ids = tokenizer.encode("Two and three make five, and five and eight make thirteen.")
    return ids + list(range(len(tokenizer) // 2, len(tokenizer)))[: max(0, TRIAL_TOKENS - len(ids))]


@cache
def _recommend_vllm() -> None:
    logger.warning("vLLM is installed. On a GPU, `--use_vllm` samples faster than this default engine.")
