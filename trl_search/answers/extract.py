"""Find where a solution states its final answer."""

import re
from dataclasses import dataclass

THINK, END_THINK = "<think>", "</think>"

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)\s*(?:\{|(?<=\s)([^\s${}]+))")
_EMPTY_BOX = re.compile(r"\\boxed\{\s*\}")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_TAG = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL | re.IGNORECASE)
_PHRASE = re.compile(
    r"""
      (?<!if\ the\ )(?<!whether\ the\ )\b(?:answers?|correct\ (?:option|choice))
        (?:\ (?:to|for|of)\ [^.:\n]{1,60}?)?[*_]*
        (?:,?\ (?:(?:then|therefore|thus),?\ )?(?:is|are|would\ be|will\ be|must\ be|should\ be)\b[*_]*:?|\ ?[:=：])
    | ^[#*\ ]*(?:final\ )?answer[*\ ]*$
    | (?:答案|正确选项)[*]*(?:应该|应当|应|就)?(?:[是为选][:：]?|[:：]) | 答[:：] | 故选[:：]?
    | ^(?-i:A):(?=[^\n]*\s*\Z)(?!\s*\Z)
    | \#{4}(?<!\#{5})(?=[^\n]*\s*\Z|\ *[-$]*[\d,./]+\ *$)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
# A cheap first pass: `_PHRASE` is tried only where one of these stands.
_CUE = re.compile(r"answer|correct |答|正确选项|故选|^a:|####", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMs)(?<!\bMrs)(?<!\bDr)(?<!\b[A-Za-z])[.!?][*\"')]*\s+|[。！？\n]\s*")
_DISPLAY = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]", re.DOTALL)
_ALTERNATIVE = re.compile(r"\b(?:or|maybe|perhaps|possibly|alternatively)\b|或|也可能", re.IGNORECASE)
_FILLER = re.compile(r"\\[a-z]+|\band\b|和|\b\w\b|[\W\d_]")


@dataclass(frozen=True)
class Statement:
    """The words that give the answer: inside a box or tag, after a phrase such as "the answer is", or neither."""

    text: str
    marked: bool


def visible_text(solution: str) -> str | None:
    """What follows the thinking, or `None` if the thinking never ends."""
    text = solution.rpartition(END_THINK)[2]
    return None if THINK in text else text


def find_statement(solution: str) -> Statement | None:
    """The last marked answer or, with no mark, the whole visible text. `None` if the solution is unfinished."""
    if (text := visible_text(solution)) is None:
        return None
    text = _EMPTY_BOX.sub("", text)  # Small models echo the instruction.
    if "<" in text and (tags := [(*tag.span(), tag[1]) for tag in _TAG.finditer(text)]):
        inner = find_statement(_final_boxes(text, tags))
        return inner and Statement(inner.text.strip(), marked=True)
    if (boxes := _boxes(text)) is None:
        return None
    start = boxes[-1][1] if boxes else 0
    phrase = _last_phrase(text[start:])
    # After a box, "the answer is correct because..." is a comment, and "the answer is 20" a change of mind.
    if phrase and (not boxes or re.fullmatch(r"[\s$*(]*(?:-?[\d.,/]+|[A-J])[\s$*).。]*", phrase)):
        return Statement(phrase, marked=True)
    if boxes:
        return Statement(_final_boxes(text, boxes), marked=True)
    return Statement(text.strip(), marked=False)


def sentences(text: str) -> list[str]:
    """Sentences and lines. Displayed mathematics stays whole."""
    text = _DISPLAY.sub(lambda match: " ".join(match[0].split()), text)
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip()).strip("$.")]


def _last_phrase(text: str) -> str | None:
    lowered = text.lower()
    cues = _CUE.finditer(lowered if len(lowered) == len(text) else text)
    for cue in reversed(list(cues)):
        line_start = text.rfind("\n", 0, cue.start()) + 1
        if match := _PHRASE.match(text, cue.start()) or _PHRASE.match(text, line_start):
            rest = text[match.end() :]
            if following := [part for part in sentences(rest) if re.search(r"[\w\\]", part.strip("_"))]:
                return " ".join(following[: 1 + _goes_on(rest, *following[:2])]).lstrip("*_: ")
    return None


def _goes_on(text: str, first: str, second: str = "") -> bool:
    """ "12. Or maybe 13." has not made up its mind, and a sentence of working may be followed by the real result."""
    working = len(first.split()) > 5 and all(re.search(r"\d", sentence) for sentence in (first, second))
    return bool(_ALTERNATIVE.match(second)) or working and second in text.lstrip().partition("\n")[0]


def _boxes(text: str) -> list[tuple[int, int, str]] | None:
    """The start, end and content of each innermost box. `None` if the last one never closes."""
    boxes = []
    starts = list(_BOX.finditer(text))
    for box, following in zip(starts, [*starts[1:], None], strict=False):
        if box[1]:
            boxes.append((box.start(), box.end(), box[1]))
            continue
        depth = 1
        for brace in _BRACE.finditer(text, box.end(), following.start() if following else len(text)):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                boxes.append((box.start(), brace.end(), text[box.end() : brace.start()].strip()))
                break
        else:
            if following is None:
                return None
    return boxes


def _final_boxes(text: str, boxes: list[tuple[int, int, str]]) -> str:
    """The last box with those listed beside it. A list matches a reference that is the same list, and no other."""
    listed = [boxes[-1][2]]
    for (_, end, content), (start, _, _) in zip(boxes[-2::-1], boxes[::-1], strict=False):
        gap = text[end:start]
        offered = _ALTERNATIVE.search(gap) and len(gap) <= 40
        if not offered and _FILLER.sub("", gap):
            break
        listed.append(content)
    return ", ".join(dict.fromkeys(reversed(listed)))
