"""Tell a text that goes round in circles."""

import re
import zlib

from trl_search.answers.notation import CODE

SHORTEST_LOOP = 40
"""Characters that must be repeated."""
LONG_PASSAGE = 200
WINDOW, COMPRESSED = 400, 50
"""Within one sentence, so many characters loop if they compress to fewer than so many bytes."""

_SENTENCE = re.compile(r"[^\n.!?。]*+(?:[.!?](?=\S)[^\n.!?。]*+)*+")
_COUNTER = re.compile(r"[\s*#-]*+(?:[Ss]tep \d+|\d+(?=\)))?[\s*:)]*+")
# Rows of a matrix or a table, and the brackets around formulas, may well repeat.
_SAYS_SOMETHING = re.compile(r"=|\\boxed|(?<![\\{\w])[^\W\d_]{3}")


def has_loop(text: str, is_reply: bool = False) -> bool:
    """Whether a passage comes for the third time right after the second, apart from the numbers of its steps.

    Thinking may go over something again. In a reply, a long passage may not even come twice.
    """
    seen: set[str] = set()
    repeated: set[str] = set()
    length, again = 0, False
    prose = CODE.sub(lambda code: "" if code["closer"] else code[0], text)
    for sentence in filter(None, _SENTENCE.findall(prose)):
        if len(sentence) >= WINDOW and _stutters(sentence):
            return True
        if not _SAYS_SOMETHING.search(sentence := _COUNTER.sub("", sentence, count=1).rstrip()):
            continue
        if sentence not in seen:
            seen.add(sentence)
            repeated, length, again = set(), 0, False
            continue
        length, again = length + len(sentence), again or sentence in repeated
        if again and length >= SHORTEST_LOOP or is_reply and length >= LONG_PASSAGE and len(repeated) > 1:
            return True
        repeated.add(sentence)
    return False


def _stutters(sentence: str) -> bool:
    ends = range(len(sentence), WINDOW - 1, -WINDOW // 2)
    return any(len(zlib.compress(sentence[end - WINDOW : end].encode(errors="replace"))) < COMPRESSED for end in ends)
