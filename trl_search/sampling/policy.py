"""The model that a search samples from: it turns a node into a request, and the completion into a rollout."""

import hashlib
from dataclasses import dataclass
from typing import cast

from trl_search.engines.base import Completion, Engine, Request, Sampling
from trl_search.engines.model import ModelSource
from trl_search.engines.requests import Prompt, RequestBuilder
from trl_search.errors import InputError
from trl_search.problems.problem import Problem
from trl_search.sampling.config import RolloutConfig
from trl_search.sampling.prompts import read_examples, with_examples, with_hint
from trl_search.search.steps import StepSplitter, cut_steps, split_steps
from trl_search.search.strategy import Steering
from trl_search.search.tree import Node, Rollout, Step, Verdict


@dataclass
class Attempt:
    """A rollout on its way."""

    number: int
    start: Node
    request: Request
    length_limit: int
    opening: str
    cut_short: Rollout | None
    """The rollout that it carries on, which a lower length limit had cut off."""


def rollout_seed(*parts: object) -> int:
    """31 bits, which every server accepts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()) >> 1


class Policy:
    def __init__(
        self, source: ModelSource, engine: Engine, config: RolloutConfig, splitter: StepSplitter = split_steps
    ):
        self.source, self.engine, self.config, self.splitter = source, engine, config, splitter
        sampling = Sampling(
            config.temperature, config.top_p, config.top_k, extra=cast(dict, config.generation_kwargs or {})
        )
        self.requests = RequestBuilder(source, engine, sampling, config.stop_strings, config.chat_template_kwargs)
        self.examples = read_examples(config)

    def prompt(self, problem: Problem) -> Prompt:
        """The problem alone. Raises `BadProblem` if the model cannot be shown it."""
        if problem.images and self.source.template and not self.source.template.takes_parts:
            raise InputError(f"Row {problem.row} has an image, and the model is not a vision-language model.")
        return self.requests.prompt(problem.messages, problem.images, problem.tools)

    def length_limit(self, steering: Steering) -> int:
        return min(self.config.max_completion_length, steering.length_limit or self.config.max_completion_length)

    def attempt(
        self, problem: Problem, prompt: Prompt, number: int, start: Node, steering: Steering, cut_short: Rollout | None
    ) -> Attempt:
        """Raises `BadProblem` if the context has no room for another token."""
        seed = rollout_seed(self.config.seed, problem.id, number)
        if steering.hint or self.examples:
            messages = with_hint(problem) if steering.hint else problem.messages
            messages = with_examples(messages, problem, self.examples, self.config.num_few_shot, seed)
            prompt = self.requests.prompt(messages, problem.images, problem.tools)
        prefix = start.ids()
        if steering.opening and not cut_short:
            cut_short = Rollout(number, None, 0, [Step("", steering.opening)], Verdict.TRUNCATED)
        if cut_short:
            prefix += [token for step in cut_short.steps for token in step.ids]
            seed = rollout_seed(seed, len(prefix))
        limit = self.length_limit(steering)
        request = self.requests.request(prompt, prefix, limit, seed, problem.id)
        return Attempt(number, start, request, limit, prompt.opening, cut_short)

    def rollout(self, attempt: Attempt, completion: Completion) -> Rollout:
        """Unless it is truncated, it is still to be graded."""
        earlier = attempt.cut_short
        if self.source.template is None:
            steps, ending = [Step(text, ()) for text in self.splitter(completion.text or "") or [""]], None
        else:
            ids, ending = self.requests.split_ending(completion)
            steps = self._steps(attempt, ids)
        return Rollout(
            attempt.number,
            attempt.start.origin,
            attempt.start.depth,
            steps,
            Verdict.TRUNCATED if completion.truncated else Verdict.UNGRADED,
            generated_tokens=completion.generated_tokens + (earlier.generated_tokens if earlier else 0),
            prompt_tokens=completion.prompt_tokens + (earlier.prompt_tokens if earlier else 0),
            length_limit=attempt.length_limit,
            ending=ending,
        )

    def _steps(self, attempt: Attempt, ids: list[int]) -> list[Step]:
        kept: list[Step] = []
        if attempt.cut_short:  # Others may have forked from its steps, so only the last is cut anew.
            *kept, last = attempt.cut_short.steps
            ids = [*last.ids, *ids]
        pieces = self.requests.pieces(ids)
        if pieces and attempt.start.depth == 0 and not kept:
            pieces[0] = attempt.opening + pieces[0]
        prefix = attempt.start.text() + "".join(step.text for step in kept)
        return kept + cut_steps(prefix, pieces, ids, self.splitter)
