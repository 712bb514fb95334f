"""The form in which a prompt asks for the final answer."""

import re

# How a prompt asks for it, and how a solution gives it.
_FORMATS = [
    (re.compile(asks), re.compile(gives, re.IGNORECASE | re.MULTILINE))
    for asks, gives in [
        (r"\\boxed", r"\\boxed(?:\s*\{\s*[^\s}]| [^\s{])"),
        (r"<answer>", r"<answer>\s*[^\s<](?s:(?!<answer>).)*</answer>"),
        (r"""[ "'`“‘]####(?!#)""", r"#### *\S.*\s*\Z"),
        (r"""(?i)["'`“‘](?:final )?answer:|\banswer: *[$<\[{]""", r"answer\**:[ *]*\S"),
        (r"""(?i)["'`“‘](?:\w+,? )?the (?:final |correct )?answer is""", r"the (?:final |correct )?answer is:?\s*\S"),
    ]
]
_EMPTY = re.compile(r"\\(?:[Bb]oxed|fbox) ?\{(?:\s|\\[,;! ]|\\text\{\s*\})*+(?:\}|\\boxed)|\\boxed(?![\s{a-z])")
_EMPTY_TAGS = re.compile(r"<answer>\s*</answer>")
_ECHO = re.compile(r"[Pp]ut your (?:final )?answer|Your (?:final )?(?:answer|response|solution) (?:should|must)")


def asked_formats(prompt: str) -> list[re.Pattern[str]]:
    """A pattern for each format that it asks for, which finds that format in a reply."""
    return [gives for asks, gives in _FORMATS if asks.search(prompt)]


def has_empty_box(reply: str) -> bool:
    """Small models echo the instruction, or end on a "Final answer:" that nothing follows."""
    empty = _EMPTY.search(reply) or _EMPTY_TAGS.search(reply) or _ECHO.search(reply)
    return bool(empty) or reply.rstrip(" \n*").endswith((":", "："))
