"""How chat templates mark a model's thinking, which is never its answer."""

import re

THINK = "<think>"

# What opens the thinking, and what starts the reply after it.
_MARKUP = [
    (THINK, "</think>"),  # Qwen, DeepSeek, GLM and most others
    ("<thinking>", "</thinking>"),  # Asked for in prompts
    ("[THINK]", "[/THINK]"),  # Mistral
    ("<|channel>thought", "<channel|>"),  # Gemma
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),  # gpt-oss
    ("<|channel|>commentary", "<|channel|>final<|message|>"),  # gpt-oss, around tool calls
    ("<|content_thinking|>", "<|content_text|>"),  # Inkling
    ("to=self<|message|>", "to=user<|message|>"),  # Muse
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    ("<seed:think>", "</seed:think>"),  # Seed
    ("◁think▷", "◁/think▷"),  # Kimi
]
_OPENERS = [opener for opener, _ in _MARKUP]
_CLOSER = re.compile("|".join(re.escape(closer) for _, closer in _MARKUP))
# Templates with channels wrap the reply too, in tokens that need not be the ones that end sampling.
_AROUND_REPLY = re.compile(
    r"<\|(?:end|return|end_message|content_model_end_sampling|eom|eot|(?:START|END)_RESPONSE)\|>"
)


def visible_text(solution: str) -> str | None:
    """What follows the thinking, or `None` if the thinking never ends. Special tokens must have been kept."""
    reply = _CLOSER.split(solution)[-1]
    return None if any(opener in reply for opener in _OPENERS) else _AROUND_REPLY.sub("", reply)


def reply_start(solution: str) -> int:
    """Where the thinking has ended. That is the end of the solution if it never does."""
    if visible_text(solution) is None:
        return len(solution)
    return max((closer.end() for closer in _CLOSER.finditer(solution)), default=0)


def opening_of(rendered_prompt: str) -> str:
    """The end of a prompt whose template has opened the thinking, such as `"<think>\\n"`, or else `""`.

    A marker that the prompt only mentions, with more text after it, opens nothing.
    """
    trimmed = rendered_prompt.rstrip()
    return next((rendered_prompt[len(trimmed) - len(opener) :] for opener in _OPENERS if trimmed.endswith(opener)), "")


def starts_with_thinking(solution: str) -> bool:
    return solution.lstrip().startswith(tuple(_OPENERS))


def is_thinking_marker(token: str) -> bool:
    return any(token in pair for pair in _MARKUP)


def without_empty_thinking(rendered_prompt: str) -> str:
    """A template turns thinking off by closing it in the prompt. This takes that back."""
    trimmed = rendered_prompt.rstrip()
    if closer := next((closer for _, closer in _MARKUP if trimmed.endswith(closer)), None):
        opened = trimmed.removesuffix(closer)
        return opened.removesuffix(opening_of(opened))
    return rendered_prompt
