"""The translation between a tree's rollouts and an engine's requests."""

import hashlib
from dataclasses import dataclass
from typing import Any

from trl_search.builder.config import RolloutConfig
from trl_search.engines.base import Completion, Engine, Request, Sampling
from trl_search.engines.detokenizer import Detokenizer, cut_at_stop
from trl_search.engines.model import ModelSource
from trl_search.errors import BadProblem
from trl_search.problems.messages import plain_text
from trl_search.problems.problem import Problem
from trl_search.sampling.prompts import Prompt, Prompter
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


class Sampler:
    def __init__(self, source: ModelSource, config: RolloutConfig, splitter: StepSplitter = split_steps):
        self.config, self.splitter = config, splitter
        self.prompter = Prompter(config, source.processor)
        self.context_length = source.context_length
        self.detokenizer = None if source.tokenizer is None else Detokenizer(source.tokenizer)
        stop_strings = tuple(self.prompter.stop_strings if config.stop_strings is None else config.stop_strings)
        self.sampling = Sampling(
            config.temperature, config.top_p, config.top_k, source.stop_ids, stop_strings, source.banned_ids
        )

    def fit(self, engine: Engine) -> None:
        self.context_length = min(filter(None, (self.context_length, engine.context_length)), default=None)
        self.prompter.keeps_tensors = engine.takes_tensors

    def length_limit(self, steering: Steering) -> int:
        return min(self.config.max_completion_length, steering.length_limit or self.config.max_completion_length)

    def attempt(
        self, problem: Problem, prompt: Prompt, number: int, start: Node, steering: Steering, cut_short: Rollout | None
    ) -> Attempt:
        """Raises `BadProblem` if the context has no room for another token."""
        seed = rollout_seed(self.config.seed, problem.id, number)
        prompt = self.prompter.vary(problem, prompt, seed, steering.hint)
        prefix = start.ids()
        if cut_short:
            prefix += [token for step in cut_short.steps for token in step.ids]
            seed = rollout_seed(seed, len(prefix))
        longest, limit = self.config.max_completion_length, self.length_limit(steering)
        if self.context_length is not None:
            longest = min(longest, self.context_length - len(prompt.ids))
        if min(longest, limit) <= len(prefix):
            length = len(prompt.ids) + len(prefix)
            raise BadProblem(f"its prompt of {length} tokens fills the model's context of {self.context_length}")
        ids, max_tokens = prompt.ids + prefix, min(longest, limit) - len(prefix)
        request = Request(ids, max_tokens, seed, self.sampling, prompt.messages, prompt.images)
        return Attempt(number, start, request, limit, prompt.opening, cut_short)

    def rollout(self, attempt: Attempt, completion: Completion) -> Rollout:
        """Cut what was sampled into steps. Unless it is truncated, it is still to be graded."""
        start, earlier, kept, truncated = attempt.start, attempt.cut_short, [], completion.truncated
        if self.detokenizer is None:
            steps = [Step(text, ()) for text in self.splitter(completion.text or "")] or [Step("", ())]
        else:
            ids = list(completion.ids)
            if ids and ids[-1] in self.sampling.stop_ids:
                ids.pop()
            if earlier:  # Others may have forked from its steps, so only the last is cut anew.
                kept, ids = earlier.steps[:-1], [*earlier.steps[-1].ids, *ids]
            pieces = self.detokenizer.pieces(ids)
            if self.sampling.stop_strings:
                pieces = cut_at_stop(pieces, self.sampling.stop_strings)
            if pieces and start.depth == 0 and not kept:
                pieces[0] = attempt.opening + pieces[0]
            prefix = start.text() + "".join(step.text for step in kept)
            steps = kept + cut_steps(prefix, pieces, ids, self.splitter)
        return Rollout(
            attempt.number,
            start.origin,
            start.depth,
            steps,
            Verdict.TRUNCATED if truncated else Verdict.UNGRADED,
            generated_tokens=completion.generated_tokens + (earlier.generated_tokens if earlier else 0),
            prompt_tokens=completion.prompt_tokens + (earlier.prompt_tokens if earlier else 0),
            length_limit=attempt.length_limit,
        )


def reward_row(problem: Problem, start: Node, rollout: Rollout, plain: bool) -> dict[str, Any]:
    """What a reward function is told of one rollout, under the names that `GRPOTrainer` uses."""
    text = start.text() + "".join([step.text for step in rollout.steps])
    row = {name: value for name, value in problem.columns.items() if name not in ("prompt", "completion")}
    if problem.answer is not None:
        row["answer"] = problem.answer
    if problem.choices:
        row.setdefault("choices", problem.choices)
    return row | {
        "prompts": plain_text(problem.messages) if plain else problem.messages,
        "completions": text if plain else [{"role": "assistant", "content": text}],
        "completion_ids": start.ids() + [token for step in rollout.steps for token in step.ids],
    }


def record_reward(rollout: Rollout, reward: float | None, threshold: float) -> None:
    rollout.reward = reward
    rollout.verdict = Verdict.UNGRADED if reward is None else Verdict.RIGHT if reward >= threshold else Verdict.WRONG
