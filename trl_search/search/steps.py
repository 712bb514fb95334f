"""Cut a solution into steps that are worth forking at."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from trl_search.errors import InputError
from trl_search.search.tree import Step

StepSplitter = Callable[[str], list[str]]
"""Takes a whole solution, and returns pieces that join to it exactly."""

TARGET_STEPS = 14
MIN_STEP_LENGTH = 24

# From the best place to cut to the worst: a paragraph, a line, a sentence. A line that ends in a colon is unfinished.
_BREAKS = [
    re.compile(r"\n(?<![:：]\n)[ \t\r]*\n+"),
    re.compile(r"\n(?<![:：]\n)(?<!\n\n)(?![^\S\n]*\n)"),
    re.compile(r"[.!?](?<!\n\d.)(?<!\b[A-Z].)(?<!\b[MD][rs].)(?<!Mrs.)(?= [^\sa-z])|[。！？；](?![\n”」）])"),
]
_UNBREAKABLE = re.compile(r"\$\$[^$]{1,2000}\$\$|\\\[(?:(?!(?<!\\)\\\[).){1,2000}?\\\]|```.{1,4000}?```", re.DOTALL)


def split_steps(text: str) -> list[str]:
    """About 8 to 14 steps for a long solution, fewer for a short one, never cut inside a formula or a code block."""
    shortest = max(MIN_STEP_LENGTH, len(text) // TARGET_STEPS)
    last = len(text.rstrip()) - shortest // 2
    blocks = [edge for block in _UNBREAKABLE.finditer(text) for edge in block.span()]
    breaks = [
        [match.end() for match in pattern.finditer(text) if bisect_right(blocks, match.start()) % 2 == 0]
        for pattern in _BREAKS
    ]
    cuts = [0]
    while True:
        earliest = cuts[-1] + shortest
        options = [ends[at] for ends in breaks if (at := bisect_left(ends, earliest)) < len(ends) and ends[at] <= last]
        if not options:
            return [text[start:end] for start, end in pairwise([*cuts, len(text)])]
        reach = earliest + max(shortest, 3 * MIN_STEP_LENGTH)
        cuts.append(next((cut for cut in options if cut <= reach), min(options)))


def cut_steps(prefix: str, pieces: Sequence[str], ids: Sequence[int], splitter: StepSplitter) -> list[Step]:
    """The steps of a continuation of `prefix`. `pieces` holds each token's text, and cuts move to a token's end."""
    text = "".join(pieces)
    parts = splitter(prefix + text)
    if "".join(parts) != prefix + text:
        raise InputError("The `step_splitter` must return pieces that join to exactly the text it was given.")
    ends = list(accumulate(map(len, pieces), initial=0))
    offsets = (offset - len(prefix) for offset in accumulate(map(len, parts)))
    cuts = {bisect_left(ends, offset) for offset in offsets if offset > 0}
    bounds, last = [0], len(text.rstrip())
    for cut in sorted(cuts):
        if ends[cut] < last and text[ends[bounds[-1]] : ends[cut]].strip():  # No step is whitespace alone.
            bounds.append(cut)
    bounds.append(len(pieces))
    return [Step(text[ends[start] : ends[end]], array("i", ids[start:end])) for start, end in pairwise(bounds)]
