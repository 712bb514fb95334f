"""Problems become the token ids that a model continues."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trl_search.answers.reference import reference_text, require_reference
from trl_search.engines.base import Images
from trl_search.errors import BadProblem, InputError
from trl_search.problems.columns import ANSWER
from trl_search.problems.config import ProblemConfig
from trl_search.problems.images import decode_image
from trl_search.problems.messages import PLAIN_STOPS, Messages, append_text, in_parts, plain_text
from trl_search.problems.problem import Problem
from trl_search.problems.reader import ProblemReader

HINT = "\n\n(The right answer is {answer}. Reason your way to it, without mentioning that you were told.)"


@dataclass(frozen=True)
class Prompt:
    messages: Messages
    ids: list[int]
    """Empty on a chat-only API."""
    opening: str = ""
    """The start of the solution that the template has already written: an open `<think>`."""
    images: Images | None = None


def opening_of(rendered: str) -> str:
    match = re.search(r"<think>\s*\Z", rendered[-32:])
    return match[0] if match else ""


def encode_text(tokenizer: Any, text: str, templated: bool) -> list[int]:
    """As TRL's trainers do it: a chat template brings its own special tokens, and plain text gets one BOS."""
    has_bos = tokenizer.bos_token is not None and text.startswith(tokenizer.bos_token)
    return tokenizer.encode(text, add_special_tokens=not templated and not has_bos, verbose=False)


class Prompter:
    """`processor` is a tokenizer, a vision-language processor, or `None` for a chat-only API."""

    def __init__(self, config: ProblemConfig, processor: Any):
        self.config, self.processor = config, processor
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.sees_images = self.tokenizer is not processor
        self.is_plain = processor is not None and not processor.chat_template
        self.stop_strings = PLAIN_STOPS if self.is_plain else ()
        self.template_kwargs: Any = config.chat_template_kwargs or {}
        self.keeps_tensors = True
        self.examples: list[Problem] = []
        if config.few_shot_examples is not None:
            same_wording = ProblemConfig(instruction=config.instruction)
            reader = ProblemReader(config.few_shot_examples, same_wording, require_reference, ("solution", *ANSWER))
            self.examples = [example for example in reader if not example.skipped and not example.images]

    def prompt(self, problem: Problem) -> Prompt:
        """The problem alone."""
        if problem.images and self.processor is not None and not self.sees_images:
            raise InputError(f"Row {problem.row} has an image, and the model is not a vision-language model.")
        return self.encode(problem.messages, problem.images)

    def vary(self, problem: Problem, prompt: Prompt, seed: int, hint: bool) -> Prompt:
        """The prompt of one rollout, which may have its own few-shot examples and the reference as a hint."""
        if not hint and not self.examples:
            return prompt
        messages = append_text(problem.messages, HINT.format(answer=problem.bare_answer)) if hint else problem.messages
        drawn = random.Random(seed).sample(self.examples, min(len(self.examples), self.config.num_few_shot + 1))
        shots = [
            turn
            for example in [example for example in drawn if example.text != problem.text][: self.config.num_few_shot]
            for turn in (example.messages[-1], {"role": "assistant", "content": _solution(example)})
        ]
        system = int(messages[0]["role"] == "system")
        return self.encode([*messages[:system], *shots, *messages[system:]], problem.images)

    def render(self, messages: Messages, add_generation_prompt: bool = True) -> str:
        if self.is_plain:
            return plain_text(messages)
        from jinja2 import TemplateError

        try:
            return self.processor.apply_chat_template(
                in_parts(messages) if self.sees_images else messages,
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
                **self.template_kwargs,
            )
        except TemplateError as error:
            raise BadProblem(f"the chat template refuses its messages ({error})") from error

    def encode(self, messages: Messages, files: Sequence[bytes] = ()) -> Prompt:
        """Raises `BadProblem` for an image that cannot be used."""
        pictures = list(map(decode_image, files))
        if self.processor is None:
            return Prompt(messages, [], images=Images(files) if files else None)
        text = self.render(messages)
        ids = encode_text(self.tokenizer, text, templated=not self.is_plain)
        if not files:
            return Prompt(messages, ids, opening_of(text))
        try:
            inputs = dict(
                self.processor(text=[text], images=[pictures], add_special_tokens=False, return_tensors="pt")
            )
        except ValueError as error:
            raise BadProblem(f"the processor refuses its image ({error})") from error
        expanded = inputs["input_ids"][0].tolist()
        images = Images(files, ids, len(expanded), inputs if self.keeps_tensors else {})
        return Prompt(messages, expanded, opening_of(text), images)

    def survives_template(self) -> bool:
        """Whether a sampled solution, put into an assistant turn and rendered again, is what the model wrote.

        Some templates delete the reasoning from a finished turn, or open a second `<think>` before it.
        """
        if self.processor is None or self.is_plain:
            return True
        question = [{"role": "user", "content": "Question?"}]
        rendered = self.render(question)
        opening = opening_of(rendered)
        thinks = opening or "</think>" not in rendered[-32:]
        sampled = f"{'' if opening else '<think>'}\nFirst.\n</think>\n\nThen." if thinks else "Then."
        again = self.render([*question, {"role": "assistant", "content": opening + sampled}], False)
        return "".join(again.split()).startswith("".join((rendered + sampled).split()))


def _solution(example: Problem) -> str:
    worked = example.columns.get("solution") if example.choices else None
    return worked or reference_text(example.answer)
