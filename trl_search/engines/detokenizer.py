"""The text of each sampled token, so that steps can be cut in the text and continued from the ids."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

UNFINISHED = "\ufffd"


class Detokenizer:
    def __init__(self, tokenizer: Any):
        self._tokenizer = tokenizer
        # Decoded after another token, or SentencePiece would drop a leading space.
        self._anchor = tokenizer.encode("a", add_special_tokens=False)
        self._skip = len(tokenizer.decode(self._anchor))
        self._decode = lru_cache(maxsize=1 << 18)(self._decode_uncached)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """One string a token. A character that spans tokens belongs to its last, and the others get nothing."""
        pieces = list(map(self._decode, ids))
        if UNFINISHED in "".join(pieces):
            start = 0
            for index in range(len(ids)):
                piece = self._decode(*ids[start : index + 1])
                if piece.endswith(UNFINISHED) and index + 1 < len(ids) and index - start < 16:
                    pieces[index] = ""
                else:
                    pieces[index], start = piece, index + 1
        return pieces

    def _decode_uncached(self, *ids: int) -> str:
        return self._tokenizer.decode([*self._anchor, *ids], clean_up_tokenization_spaces=False)[self._skip :]


def cut_at_stop(pieces: list[str], stop_strings: Sequence[str]) -> list[str]:
    """The pieces before the first stop string."""
    text = "".join(pieces)
    excess = len(text) - min((text.find(stop) for stop in stop_strings if stop in text), default=len(text))
    pieces = list(pieces)
    while excess > 0:
        last = pieces.pop()
        if len(last) > excess:
            pieces.append(last[:-excess])
        excess -= len(last)
    return pieces
