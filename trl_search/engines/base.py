"""What every engine takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Self

from trl_search.messages import Messages


@dataclass(frozen=True)
class Sampling:
    """How tokens are drawn. Engines use these values and nothing from the model's or the server's own defaults."""

    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    stop_ids: tuple[int, ...] = ()
    stop_strings: tuple[str, ...] = ()
    banned_ids: tuple[int, ...] = ()
    """Image placeholders: a solution that held one could be neither continued nor trained on."""
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The user's `generation_kwargs`, under vLLM's names."""


@dataclass(frozen=True, eq=False)
class Images:
    """A prompt's images in the form that each engine wants. All rollouts of the prompt share one of these."""

    files: Sequence[bytes]
    short_ids: list[int] = field(default_factory=list)
    """The prompt with one placeholder an image. vLLM expands them itself."""
    prompt_length: int = 0
    """With the placeholders expanded."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """The processor's tensors for the prompt, if the engine `takes_tensors`."""


@dataclass(frozen=True)
class Request:
    """One continuation to sample: of `ids` or, on a chat-only API, of `messages`."""

    ids: Sequence[int]
    max_tokens: int
    seed: int
    sampling: Sampling
    messages: Messages | None = None
    images: Images | None = None
    problem_id: str | None = None
    """Requests for one problem share prefixes, so they go to the same replica."""

    @property
    def short_ids(self) -> list[int]:
        """`ids` with each image's tokens folded back into its placeholder."""
        return [*self.images.short_ids, *self.ids[self.images.prompt_length :]] if self.images else list(self.ids)


@dataclass(frozen=True)
class Completion:
    """What was sampled. `ids` include whatever stopped them; a chat-only API gives `text` instead."""

    ids: Sequence[int]
    truncated: bool
    prompt_tokens: int
    generated_tokens: int
    text: str | None = None

    @classmethod
    def of(cls, request: Request, ids: Sequence[int], truncated: bool) -> Self:
        return cls(ids, truncated, len(request.ids), len(ids))


_FINISHED = {"stop", "eos", "eos_token", "stop_sequence", "end_turn", "tool_calls", "function_call"}
_CUT_OFF = {"length", "model_length", "max_tokens", "content_filter"}


def is_truncated(finish_reason: str) -> bool:
    """Raises `LookupError` for a reason such as `abort` or `error`: that request failed, and is no rollout."""
    reason = finish_reason.lower().partition(":")[0]
    if reason not in _FINISHED | _CUT_OFF:
        raise LookupError(f"the finish reason {finish_reason!r}")
    return reason in _CUT_OFF


class Engine(ABC):
    """Samples many requests at once, and finishes each as soon as it can."""

    batch_size: int
    """How many requests it works on at a time."""

    context_length: int | None = None
    """Its own limit on prompt plus completion, if it has one beside the model's."""

    takes_tensors: bool = True
    """Whether it needs `Images.inputs`, which take megabytes for each problem in flight, or only the files."""

    def tokens_drawn(self) -> int:
        """In all, for unfinished requests too. The progress bar's thread calls this. 0 if it cannot tell."""
        return 0

    def unsupported(self, sampling: Sampling) -> list[str]:
        """The names of the sampling options that it cannot honour. A run with any is refused before it starts."""
        return list(sampling.extra)

    def start(self) -> None:  # noqa: B027
        """Load whatever is slow to load. Called before the first `submit`, and only if there is work."""

    @abstractmethod
    def submit(self, request: Request) -> Future[Completion]:
        """Return at once. The future raises `BadProblem` if only this request is at fault."""

    def work(self) -> bool:
        """Called over and over while futures are awaited. `False` says that there is nothing to do but wait."""
        return False

    def close(self) -> None:  # noqa: B027
        """Drop unfinished requests and undo `start`."""

    def complete(self, requests: Sequence[Request]) -> list[Completion]:
        """Start, sample all of `requests`, and close."""
        try:
            self.start()
            futures = [self.submit(request) for request in requests]
            while self.work():
                pass
            return [future.result() for future in futures]
        finally:
            self.close()
