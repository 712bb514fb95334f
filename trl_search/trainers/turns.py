"""The text around an assistant's turn, for training on a solution, or part of one, exactly as it was written."""

import re
from typing import Any

from trl_search.answers.extract import THINK
from trl_search.problems.messages import Messages, in_parts

_MARK = "\ue000"
_TEMPLATE_THINKING = re.compile(r"(<think>\s*)?(</think>\s*)?\Z")


def frame_turn(processor: Any, prompt: Messages | str, text: str, **template_kwargs: Any) -> tuple[str, str]:
    """What comes before `text` in a reply to `prompt`, and what ends the turn.

    `text` itself never passes through the template, which might trim it, drop its reasoning or double its `<think>`.
    """
    tokenizer = getattr(processor, "tokenizer", processor)
    if isinstance(prompt, str):
        return prompt, tokenizer.eos_token

    def render(messages: Messages, **kwargs: Any) -> str:
        messages = messages if processor is tokenizer else in_parts(messages)
        return processor.apply_chat_template(messages, tokenize=False, **kwargs, **template_kwargs)

    before, _, after = render([*prompt, {"role": "assistant", "content": _MARK}]).rpartition(_MARK)
    if text.lstrip().startswith(THINK):
        before = _TEMPLATE_THINKING.sub("", render(prompt, add_generation_prompt=True), count=1)
    return before.rstrip(" ") if text.startswith(" ") else before, after
