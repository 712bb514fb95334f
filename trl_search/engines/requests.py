"""Messages become an engine's requests, and its completions become text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trl_search.answers.thinking import is_thinking_marker, opening_of
from trl_search.engines.base import Completion, Engine, Images, Request, Sampling
from trl_search.engines.detokenizer import Detokenizer, cut_at_stop
from trl_search.engines.model import ModelSource
from trl_search.engines.templates import Tools, encode_text
from trl_search.errors import BadProblem, InputError
from trl_search.messages import PLAIN_STOPS, Messages, content_text
from trl_search.problems.images import decode_image


@dataclass(frozen=True)
class Prompt:
    messages: Messages
    ids: list[int]
    """Empty on a chat-only API."""
    opening: str = ""
    """The start of the solution that the template has already written, such as an open `<think>`."""
    images: Images | None = None


class RequestBuilder:
    """For one model on one engine. It adds the model's own stop tokens to `sampling`."""

    def __init__(
        self,
        source: ModelSource,
        engine: Engine,
        sampling: Sampling,
        stop_strings: Sequence[str] | None = None,
        template_kwargs: Any = None,
    ):
        self.source, self.engine = source, engine
        self.template = source.template and source.template.with_kwargs(template_kwargs)
        """`None` on a chat-only API."""
        if stop_strings is None:
            stop_strings = PLAIN_STOPS if source.is_plain else ()
        self.sampling = replace(
            sampling, stop_ids=source.stop_ids, stop_strings=tuple(stop_strings), banned_ids=source.banned_ids
        )
        if refused := engine.unsupported(self.sampling):
            names = ", ".join(f"`{name}`" for name in refused)
            raise InputError(f"This engine cannot honour the sampling option {names}. See docs/engines.md.")
        if template_kwargs and self.template is None:
            raise InputError(
                "`chat_template_kwargs` has no effect on a chat-only API, which applies its own template. If the API "
                "takes a field of that name, put it in `generation_kwargs`."
            )

    def prompt(self, messages: Messages, files: Sequence[bytes] = (), tools: Tools = None) -> Prompt:
        """Raises `BadProblem` for an image that cannot be used, or text that would not stay text."""
        if tools and not (self.template and "tools" in (self.template.source or "")):
            raise InputError("The problems have `tools`, and the model has no chat template that can show them.")
        pictures = list(map(decode_image, files))
        if self.template is None:
            return Prompt(messages, [], images=Images(files) if files else None)
        for message in messages:
            if control := self._control_tokens.search(content_text(message["content"])):
                raise BadProblem(f"its text holds {control[0]!r}, which the model would read as a control token")
        text = self.template.prompt(messages, tools)
        ids = encode_text(self.source.tokenizer, text, templated=not self.source.is_plain)
        if not files:
            return Prompt(messages, ids, opening_of(text))
        try:
            inputs = dict(
                self.source.processor(text=[text], images=[pictures], add_special_tokens=False, return_tensors="pt")
            )
        except ValueError as error:
            raise BadProblem(f"the processor refuses its image ({error})") from error
        expanded = inputs["input_ids"][0].tolist()
        images = Images(files, ids, len(expanded), inputs if self.engine.takes_tensors else {})
        return Prompt(messages, expanded, opening_of(text), images)

    def without_control_tokens(self, text: str) -> str:
        return self._control_tokens.sub(" ", text) if self.template else text

    def request(
        self, prompt: Prompt, prefix: list[int], length_limit: int, seed: int, problem_id: str | None = None
    ) -> Request:
        """To continue `prefix` until the two have `length_limit` tokens. Raises `BadProblem` if there is no room."""
        ids, max_tokens = prompt.ids + prefix, length_limit - len(prefix)
        context = min(filter(None, (self.source.context_length, self.engine.context_length)), default=None)
        if context is not None:
            max_tokens = min(max_tokens, context - len(ids))
        if max_tokens < 1:
            raise BadProblem(f"its prompt of {len(ids)} tokens fills the model's context of {context}")
        return Request(ids, max_tokens, seed, self.sampling, prompt.messages, prompt.images, problem_id)

    def split_ending(self, completion: Completion) -> tuple[list[int], str | None]:
        """The sampled ids without the stop token, and that token."""
        ids = list(completion.ids)
        stopped = ids and ids[-1] in self.sampling.stop_ids
        return (ids[:-1], self._detokenizer.pieces(ids[-1:])[0]) if stopped else (ids, None)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The text of each token, up to the first stop string."""
        pieces = self._detokenizer.pieces(ids)
        return cut_at_stop(pieces, self.sampling.stop_strings) if self.sampling.stop_strings else pieces

    def text(self, completion: Completion) -> str:
        if self.template is None:
            return completion.text or ""
        return "".join(self.pieces(self.split_ending(completion)[0]))

    @cached_property
    def _detokenizer(self) -> Detokenizer:
        return Detokenizer(self.source.tokenizer)

    @cached_property
    def _control_tokens(self) -> re.Pattern[str]:
        """Special tokens, and those that the template puts between turns. A prompt may well mention `<think>`."""
        assert self.template
        between_turns = self.template.between_turns()
        tokens = [
            token.content
            for token in self.source.tokenizer.added_tokens_decoder.values()
            if (token.special or token.content in between_turns) and token.content.strip()
        ]
        return re.compile("|".join(re.escape(token) for token in tokens if not is_thinking_marker(token)) or "(?!)")
